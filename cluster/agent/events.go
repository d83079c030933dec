package agent

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
	"github.com/cri-shim/cri-shim/cluster/kube"
	"github.com/cri-shim/cri-shim/internal/agentapi"
)

// publisher drains the daemon's queue, which keeps each event until a later request confirms it.
type publisher struct {
	node   string
	api    *kube.Client
	daemon *agentapi.Client
	// published is called after each event, since most of them mean that the store has changed.
	published func()
	lastID    int64
}

func (p *publisher) pass(ctx context.Context) error {
	events, err := agentapi.Call[[]agentapi.Event](ctx, p.daemon, agentapi.EventsPath, p.lastID)
	if err != nil {
		return err
	}
	for _, e := range events {
		err := p.api.Publish(ctx, kube.Event{
			ID:        e.ID,
			Time:      e.Time,
			Node:      p.node,
			Object:    referenceTo(e.Subject),
			Reason:    string(e.Reason),
			IsWarning: e.IsWarning,
			Message:   e.Message,
		})
		if kube.IsRefusal(err) {
			slog.Warn("dropping an event that the API server refuses", "reason", e.Reason, "error", err)
		} else if err != nil {
			return err
		}
		p.lastID = e.ID
		p.published()
	}
	return nil
}

func referenceTo(subject agentapi.Subject) corev1.ObjectReference {
	reference := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: subject.Namespace, Name: subject.Name, UID: types.UID(subject.UID)}
	if subject.IsCheckpoint {
		reference.APIVersion = v1alpha1.GroupVersion.String()
		reference.Kind = "Checkpoint"
	}
	return reference
}
