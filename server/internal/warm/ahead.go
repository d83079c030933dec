package warm

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	aheadInterval = 2 * time.Second
	// aheadRetryDelay is after a checkpoint could not be fetched.
	aheadRetryDelay = 10 * time.Minute
	// keepInterval is between the marks of use that keep a wanted checkpoint from growing too old.
	keepInterval      = time.Hour
	imagePollInterval = 250 * time.Millisecond
)

var errWantedByAPod = errors.New("a pod's own download has taken over")

// FetchAhead keeps the checkpoints that the agent names on this node, until ctx ends. It fetches one at a time.
func (s *Starter) FetchAhead(ctx context.Context, isPullingImages func() bool) {
	if !s.sharing.isOn() || !s.cluster.HasAgent() {
		return
	}
	giveWay := func(ctx context.Context) { sleepWhile(ctx, imagePollInterval, isPullingImages) }
	// failed has the time of each failure.
	failed := map[agentapi.Wanted]time.Time{}
	for sleep(ctx, aheadInterval) {
		maps.DeleteFunc(failed, func(_ agentapi.Wanted, at time.Time) bool { return time.Since(at) > aheadRetryDelay })
		for _, wanted := range s.chooseWanted(ctx) {
			ref := store.Ref{Namespace: wanted.Namespace, Name: wanted.Name}
			_, hasFailed := failed[wanted]
			if hasFailed || s.CheckNamespace(ref.Namespace) != nil || s.checkpoints.Store().TouchIfOlder(ref, keepInterval) {
				continue
			}
			err := fault.Contain(func() error { return s.sharing.fetchAhead(ctx, ref, giveWay) })()
			if err != nil && !errors.Is(err, errWantedByAPod) && ctx.Err() == nil {
				failed[wanted] = time.Now()
				slog.Warn("could not fetch a checkpoint ahead", "checkpoint", ref.String(), "error", err)
			}
		}
	}
}

// chooseWanted takes, from each of the agent's lists, the first that a pod on this node would ask for.
func (s *Starter) chooseWanted(ctx context.Context) (chosen []agentapi.Wanted) {
	lists := s.cluster.Wanted()
	if len(lists) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	class, err := s.nodeClass(ctx)
	if err != nil {
		return nil // This node cannot restore, or containerd is away.
	}
	for _, choices := range lists {
		i := slices.IndexFunc(choices, func(w agentapi.Wanted) bool {
			return !strings.HasPrefix(w.Name, store.AutomaticPrefix) || strings.HasPrefix(classOf(w.Name), class)
		})
		if i >= 0 {
			chosen = append(chosen, choices[i])
		}
	}
	return chosen
}

func (s *sharing) fetchAhead(ctx context.Context, ref store.Ref, giveWay func(context.Context)) error {
	giveWay(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.mu.Lock()
	isWantedByAPod := s.downloads[ref] != nil
	s.ahead = aheadDownload{ref: ref, cancel: cancel}
	s.mu.Unlock()
	if isWantedByAPod || s.store.IsArriving(ref) {
		return errWantedByAPod
	}
	artifact, err := s.lookUp(ctx, ref, s.allRetired())
	if err == nil {
		_, err = artifact.Pull(ctx, s.store, transfer.PullOptions{Eviction: store.EvictsNothing, GiveWay: giveWay})
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if artifact == nil {
		return err
	}
	return s.noteFetch(ref, artifact.ID, err)
}

// aheadDownload is the last that was begun ahead.
type aheadDownload struct {
	ref    store.Ref
	cancel context.CancelCauseFunc
}
