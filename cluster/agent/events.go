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

// publisher passes the daemon's events on to the API server.
type publisher struct {
	node string
	api  *kube.Client
	// published is called after each event, since most of them mean that the store has changed.
	published func()
}

// follow returns when the stream breaks or the API server is away. The daemon keeps each event that it has not confirmed.
func (p *publisher) follow(ctx context.Context, daemon *agentapi.Client) error {
	return agentapi.Events.Follow(ctx, daemon, func(e agentapi.Event, confirm func(int64)) error {
		ctx, cancel := context.WithTimeout(ctx, passTimeout)
		defer cancel()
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
		confirm(e.ID)
		p.published()
		return nil
	})
}

func referenceTo(subject agentapi.Subject) corev1.ObjectReference {
	reference := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: subject.Namespace, Name: subject.Name, UID: types.UID(subject.UID)}
	if subject.IsCheckpoint {
		reference.APIVersion = v1alpha1.GroupVersion.String()
		reference.Kind = "Checkpoint"
	}
	return reference
}
