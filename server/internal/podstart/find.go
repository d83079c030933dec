package podstart

import (
	"context"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
	"github.com/cri-shim/cri-shim/server/internal/source"
)

// find parses the pod's request, and returns the first source that has an answer for it.
func (s *Starter) find(ctx context.Context, start *source.Start) (_ source.Source, _ *source.Offer, err error) {
	start.Request, err = podspec.Parse(start.Pod.Config, start.Attempt.Name)
	if err != nil {
		return noSource{}, &source.Offer{Problem: podstate.NewReason(podstate.Invalid, podstate.ByPod, err.Error())}, nil
	}
	for _, from := range s.config.Sources {
		if offer, err := from.Find(ctx, start); offer != nil || err != nil {
			return from, offer, err
		}
	}
	offer, err := noSource{}.Find(ctx, start)
	return noSource{}, offer, err
}

// noSource stands in when no source has an answer.
type noSource struct{}

func (noSource) Find(context.Context, *source.Start) (*source.Offer, error) {
	return &source.Offer{Problem: podstate.NewReason(podstate.NoPredecessor, podstate.ByPod, "there is no checkpoint for it to resume")}, nil
}

func (noSource) Finished(context.Context, *source.Start, *source.Offer, *podstate.Reason) {}
