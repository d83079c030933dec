package warm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/server/internal/pulls"
)

const (
	// lookupLimit is what a registry that is down costs each pod.
	lookupLimit   = 5 * time.Second
	transferLimit = 30 * time.Minute
)

// patience is how long one step of a start may take: a third of what is left of the call.
func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(time.Until(deadline)/3, time.Minute)
	}
	return time.Minute
}

// fetch waits only for a while. The download goes on, for the pods to come.
func (s *Starter) fetch(ctx context.Context, kin string, ref store.Ref) error {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	artifact, err := s.lookUp(ctx, kin, ref)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	s.spawn(func(life context.Context) { done <- s.download(life, ref, artifact) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("checkpoint %s is still being fetched", ref)
	}
}

func (s *Starter) lookUp(ctx context.Context, kin string, ref store.Ref) (artifact *transfer.Artifact, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	if artifact, err = s.Remote.Find(ctx, ref); err != nil {
		if fault.Code(err) != codes.NotFound {
			events.WithLabelValues("fetch_failed").Inc()
		}
		return nil, err
	}
	s.history.with(kin, func(l *lineage) {
		if slices.Contains(l.retired, artifact.ID) {
			err = fmt.Errorf("the registry's checkpoint %s has been retired", ref)
		}
	})
	return artifact, err
}

func (s *Starter) download(ctx context.Context, ref store.Ref, artifact *transfer.Artifact) error {
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	req := pulls.Request{Key: sha256.Sum256([]byte(ref.String())), Image: "checkpoint " + ref.String(), Registry: artifact.Registry, Namespace: ref.Namespace}
	return s.Pull(ctx, req, func(ctx context.Context) error {
		defer procs.Widen()()
		_, err := artifact.Pull(ctx, s.Checkpoints.Store(), new(transfer.Progress))
		if fault.Code(err) == codes.AlreadyExists {
			return nil
		}
		count(ref, "fetched", "fetch_failed", err)
		return err
	})
}

func (s *Starter) push(ctx context.Context, ref store.Ref) {
	s.pushing.Lock()
	defer s.pushing.Unlock()
	defer procs.Widen()()
	ctx, cancel := context.WithTimeout(ctx, transferLimit)
	defer cancel()
	lease, err := s.Checkpoints.Store().Use(ref)
	if err == nil {
		defer lease.Close()
		_, err = s.Remote.Push(ctx, lease, new(transfer.Progress))
	}
	count(ref, "pushed", "push_failed", err)
}

func count(ref store.Ref, success, failure string, err error) {
	if err != nil {
		events.WithLabelValues(failure).Inc()
		slog.Warn("could not move a checkpoint", "checkpoint", ref.String(), "error", err)
		return
	}
	events.WithLabelValues(success).Inc()
	slog.Info(success+" a checkpoint", "checkpoint", ref.String())
}
