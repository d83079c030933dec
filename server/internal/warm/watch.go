package warm

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// watchTimeout is how long a pod may take to give its signal.
	watchTimeout = time.Hour
	// maxUnwatchedTime is the longest that a pod may go unwatched before its signal. After that it may have been ready, and served, for long.
	maxUnwatchedTime = 30 * time.Second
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
		isReady, reason := c.awaitSignal(watching, lastUnready)
		switch {
		case ctx.Err() != nil: // The next daemon goes on.
		case isReady:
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
	if err := s.CheckNamespace(namespace); err != nil {
		return nil, err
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
