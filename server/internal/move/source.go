package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/server/internal/identity"
	"github.com/cri-shim/cri-shim/server/internal/report"
	"github.com/cri-shim/cri-shim/server/internal/source"
	"github.com/cri-shim/cri-shim/server/registrysync"
)

const (
	// claimTimeout is what an agent, a controller or an API server that is down costs a pod. It allows for a controller that is itself being drained.
	claimTimeout = 30 * time.Second
	// registryOutageTimeout is what a registry that is down costs a successor.
	registryOutageTimeout = 20 * time.Second
	// maxArrivalTime bounds the wait for a push or a download that is under way, over all of kubelet's tries.
	maxArrivalTime = 10 * time.Minute
)

// Source serves the pods that have the annotation on-eviction, if their predecessor was saved.
type Source struct {
	config Config
}

// NewSource returns a Source.
func NewSource(config Config) *Source { return &Source{config: config} }

// Find offers the state of the pod's predecessor. A pod that has none to resume is left to the source of its warm start, if it asks for one.
func (s *Source) Find(ctx context.Context, start *source.Start) (*source.Offer, error) {
	if !start.Request.Moves || !start.NeedsCheckpoint() && !start.State.Resumes() {
		return nil, nil
	}
	if start.State.Claim == nil {
		problem, err := s.claim(ctx, start)
		if problem != nil || err != nil {
			return &source.Offer{Problem: problem}, err
		}
	}
	if !start.State.Resumes() {
		return nil, nil
	}
	if !start.NeedsCheckpoint() {
		return &source.Offer{IsOwnState: true}, nil
	}

	ref := store.Ref{Namespace: start.State.Namespace(), Name: start.State.Claim.CheckpointName}
	if problem, err := s.fetch(ctx, start, ref); problem != nil || err != nil {
		return &source.Offer{IsOwnState: true, Problem: problem}, err
	}
	offer := source.Open(ctx, s.config.Registry, start, ref, false)
	offer.IsOwnState = true
	if offer.Problem != nil {
		return offer, nil
	}
	if offer.Checkpoint.ID != start.State.Claim.CheckpointID {
		offer.Problem = podstate.NewReason(podstate.Refused, podstate.ByNode, fmt.Sprintf("checkpoint %s is not the one that the pod has claimed", ref))
		return offer, nil
	}
	// A process that goes on keeps its environment, as it would have without the move.
	if found := identity.EnvironmentDifferences(start.Request, offer.Saved.Containers, start.Container.Config); len(found) > 0 {
		start.Notices = append(start.Notices, found.Clause()+" from the pod that moved here, and its processes keep what they had")
	}
	return offer, nil
}

// Finished does nothing. The controller deletes the checkpoint once the successor has started.
func (s *Source) Finished(context.Context, *source.Start, *source.Offer, *podstate.Reason) {}

// claim asks the API server what a pod resumes from, and records the answer for good.
// It returns a reason if the pod has nothing else to be restored from, or must not use that.
func (s *Source) claim(ctx context.Context, start *source.Start) (*podstate.Reason, error) {
	answer := s.ask(ctx, start.State)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if answer.Verdict == agentapi.StillSaving && mayWaitLonger(start) {
		return nil, fault.New(codes.Unavailable, "waiting, because %s", answer.Reason)
	}
	var problem *podstate.Reason
	switch answer.Verdict {
	case agentapi.Granted:
	case agentapi.NoMove:
		problem = podstate.NewReason(podstate.NoPredecessor, podstate.ByPod, "no earlier pod was saved for it to resume")
	default:
		problem = podstate.NewReason(podstate.Missing, podstate.ByNode, "it cannot resume its predecessor, because "+answer.Reason)
	}
	if problem.Is(podstate.Missing) && start.Request.Required {
		if answer.CheckpointName != "" {
			problem.Message += "; to let it start cold, delete the Checkpoint " + answer.CheckpointName
		}
		return problem, nil // kubelet's next try asks again.
	}

	err := start.Record(s.config.Journal, func(pod *podstate.Pod) error {
		pod.RecordClaim(podstate.Claim{CheckpointName: answer.CheckpointName, CheckpointID: answer.CheckpointID})
		return nil
	})
	if answer.Obstacle != "" {
		start.Notices = append(start.Notices, "this pod will not be saved when it is evicted: "+answer.Obstacle)
	}
	if !start.Request.HasWarmStart() {
		return problem, err
	}
	if problem.Is(podstate.Missing) {
		start.Notices = append(start.Notices, problem.Message)
	}
	return nil, err
}

func (s *Source) ask(ctx context.Context, pod *podstate.Pod) agentapi.Answer {
	if err := s.config.checkCanMove(pod.Namespace()); err != nil {
		return agentapi.Answer{Verdict: agentapi.Denied, Reason: err.Error()}
	}
	// Another sandbox of the pod has another transaction, and cannot know whether this one has run.
	question := agentapi.Question{Kind: agentapi.ClaimMove, Pod: report.SubjectOf(pod), Claimant: pod.ID}
	return s.config.Agent.Ask(ctx, question, min(claimTimeout, source.StepTime(ctx)))
}

// mayWaitLonger counts from the pod's first wait, since pulling its images may have taken long.
func mayWaitLonger(start *source.Start) bool {
	return time.Since(start.Sandbox.WaitingSince()) < maxArrivalTime
}

// fetch brings the claimed checkpoint into the store. It tries harder than a warm start does, since a cold start loses the state for good.
func (s *Source) fetch(ctx context.Context, start *source.Start, ref store.Ref) (*podstate.Reason, error) {
	s.dropIfUnsynced(ref)
	var firstFailure time.Time
	for ; !s.config.Store.Has(ref); background.Sleep(ctx, time.Second) {
		err := source.Fetch(ctx, s.config.Registry, ref, false)
		firstFailure = cmp.Or(firstFailure, time.Now())
		code := fault.Code(err)
		isFinal := code == codes.NotFound || code == codes.PermissionDenied || code == codes.FailedPrecondition
		switch {
		case err == nil:
			return nil, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, registrysync.ErrStillFetching) && mayWaitLonger(start):
			return nil, fault.New(codes.Unavailable, "waiting, because %w", err)
		case isFinal || time.Since(firstFailure) > registryOutageTimeout:
			return podstate.NewReason(podstate.Missing, podstate.ByNode, "it cannot resume its predecessor: "+err.Error()), nil
		}
	}
	return nil, nil
}

// dropIfUnsynced removes a copy from before the node's last boot, so that the registry's is used. It may not have reached the disk.
func (s *Source) dropIfUnsynced(ref store.Ref) {
	entry, err := s.config.Store.Get(ref)
	if err != nil {
		return
	}
	info, err := os.Stat(entry.Path)
	var system unix.Sysinfo_t
	if err == nil && unix.Sysinfo(&system) == nil && time.Since(info.ModTime()) > time.Duration(system.Uptime)*time.Second {
		_ = s.config.Store.Remove(ref) // If it stays, its checksums decide.
	}
}
