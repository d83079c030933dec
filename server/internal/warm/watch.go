package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	pollInterval = 50 * time.Millisecond
	// watchTimeout is how long a pod may take to give its signal.
	watchTimeout = time.Hour
	// maxUnwatchedTime is the longest that a pod may go unwatched before its signal. After that it may have been ready, and served, for long.
	maxUnwatchedTime = 30 * time.Second

	// The pod's owner is told what is seen instead of the signal: soon if that looks like a mistake, and otherwise later.
	mistakeNoticeDelay = 5 * time.Second
	waitingNoticeDelay = 2 * time.Minute
)

// candidate is a pod that started cold, and is captured if it is the first of its template to be ready.
type candidate struct {
	starter       *Starter
	sandbox       *sandbox
	transactionID string
	pod           *runtime.Pod
	request       request
	template      string
	ref           store.Ref
}

// resumeWatches goes on with the pods that were waiting for their signal when the last daemon ended.
func (s *Starter) resumeWatches() {
	// A pod that is not ready now may have been, and have served, during a long absence.
	wasAwayBriefly := time.Since(s.heartbeat.last()) < maxUnwatchedTime
	for _, id := range s.journal.IDs() {
		pod, err := s.journal.Get(id)
		switch {
		case err != nil:
		case pod.Is(podstate.AwaitingReady) && pod.Boot == statefile.BootID() && wasAwayBriefly:
			s.watchIfAwaiting(pod, false)
		case pod.Is(podstate.AwaitingReady, podstate.Capturing):
			s.ruleOutCapture(id, podstate.NewReason(podstate.NotCaptured, podstate.ByNode, "cri-shim was stopped before the capture was done, and the pod may have served clients since"))
		}
	}
}

// watchIfAwaiting starts the one watch of a pod. watchedSoFar says that the pod is known not to have been ready until now.
func (s *Starter) watchIfAwaiting(state *podstate.Pod, watchedSoFar bool) {
	if !state.Is(podstate.AwaitingReady) {
		return
	}
	alreadyWatched := s.sandboxes.get(state.Sandbox).watched.Swap(true)
	if alreadyWatched {
		return
	}
	s.heartbeat.beat()
	var lastUnready time.Time
	if watchedSoFar {
		lastUnready = time.Now()
	}
	s.inBackground(func(ctx context.Context) {
		watching, cancel := context.WithDeadline(ctx, state.Created.Add(watchTimeout))
		defer cancel()
		c, err := s.newCandidate(watching, state)
		if err != nil {
			if ctx.Err() == nil {
				s.ruleOutCapture(state.ID, nil)
			}
			return
		}
		ready, reason := c.awaitSignal(watching, lastUnready)
		switch {
		case ctx.Err() != nil: // The next daemon goes on.
		case ready:
			c.captureIfFirst(ctx)
		default:
			s.ruleOutCapture(state.ID, reason)
		}
	})
}

// ruleOutCapture ignores errors. If it cannot be recorded, the next daemon finds the pod ready at first sight and does the same.
func (s *Starter) ruleOutCapture(transactionID string, reason *podstate.Reason) {
	_, _ = s.journal.Update(transactionID, func(pod *podstate.Pod) error {
		pod.RuleOutCapture(reason)
		return nil
	})
}

// newCandidate waits for containerd if that is away.
func (s *Starter) newCandidate(ctx context.Context, state *podstate.Pod) (*candidate, error) {
	pod, err := s.containerd.InspectPod(ctx, state.Sandbox)
	for fault.Code(err) == codes.Unavailable && sleep(ctx, pollInterval) {
		pod, err = s.containerd.InspectPod(ctx, state.Sandbox)
	}
	if err != nil {
		return nil, err
	}
	request, err := parseRequest(pod.Config, "")
	if err != nil {
		return nil, err
	}
	namespace := pod.Config.GetMetadata().GetNamespace()
	if !slices.Contains(s.config.Namespaces, namespace) {
		return nil, errors.New("its namespace is no longer listed")
	}
	return &candidate{
		starter:       s,
		sandbox:       s.sandboxes.get(state.Sandbox),
		transactionID: state.ID,
		pod:           pod,
		request:       request,
		template:      templateKey(pod.Config),
		ref:           store.Ref{Namespace: namespace, Name: state.Template.CheckpointName},
	}, nil
}

// awaitSignal reports whether the pod has just become ready. If not, it may give a reason that its owner should hear.
func (c *candidate) awaitSignal(ctx context.Context, lastUnready time.Time) (bool, *podstate.Reason) {
	prober := c.starter.newProber(c.pod, c.request.ready, c.sandbox)
	notice := noticeTimer{began: time.Now()}
	var lastSeen probeResult
	var lastCheck time.Time
	for ; ctx.Err() == nil; sleep(ctx, pollInterval) {
		if c.sandbox.stopping.Load() || c.starter.checkpoints.Store().Has(c.ref) {
			return false, nil
		}
		seen := prober.look(ctx)
		if seen.ready && time.Since(lastUnready) > maxUnwatchedTime {
			return false, podstate.NewReason(podstate.NotCaptured, podstate.ByNode, "it became ready while cri-shim was not watching, and may have served clients since")
		}
		if seen.ready {
			return true, nil
		}
		if seen.inconclusive {
			continue
		}
		lastUnready = time.Now()
		if time.Since(lastCheck) < time.Second {
			continue
		}

		// These cost more, and need not be prompt.
		lastCheck = time.Now()
		c.starter.heartbeat.beat()
		if running, err := c.starter.isSandboxRunning(ctx, c.pod.Status.GetId()); err == nil && !running {
			return false, nil
		}
		lastSeen = prober.explain(seen)
		if notice.isDue(lastSeen.looksLikeMistake, time.Now()) {
			c.notify(fmt.Sprintf("the ready signal %s has not come: %s", c.request.ready.text, lastSeen.detail))
		}
	}
	return false, podstate.NewReason(podstate.NotCaptured, podstate.ByPod,
		fmt.Sprintf("the ready signal %s did not come within %s: %s", c.request.ready.text, watchTimeout, lastSeen.detail))
}

// notify tells this pod's owner, and through the history those who look at a later pod.
func (c *candidate) notify(notice string) {
	c.starter.history.change(c.template, func(t *templateHistory) { t.LastFailure = cmp.Or(t.LastFailure, notice) })
	_, _ = c.starter.journal.Update(c.transactionID, func(pod *podstate.Pod) error { // The pod may have gone.
		pod.Notify("not captured yet: " + notice)
		return nil
	})
}

// noticeTimer is due once.
type noticeTimer struct {
	began        time.Time
	mistakeSince time.Time
	done         bool
}

func (n *noticeTimer) isDue(looksLikeMistake bool, now time.Time) bool {
	if !looksLikeMistake || n.mistakeSince.IsZero() {
		n.mistakeSince = now
	}
	if n.done || now.Sub(n.mistakeSince) < mistakeNoticeDelay && now.Sub(n.began) < waitingNoticeDelay {
		return false
	}
	n.done = true
	return true
}
