package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/agentapi"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

const (
	// claimTimeout is what an agent, a controller or an API server that is down costs a pod. It allows for a controller that is itself being drained.
	claimTimeout = 30 * time.Second
	// registryOutageTimeout is what a registry that is down costs a successor.
	registryOutageTimeout = 20 * time.Second
	// maxArrivalTime bounds the wait for a push or a download that is under way, over all of kubelet's tries.
	maxArrivalTime = 10 * time.Minute
)

// claimCheckpoint asks once what a pod resumes from. It returns a reason if the pod has nothing else to be restored from, or must not use that.
func (st *start) claimCheckpoint(ctx context.Context) (*podstate.Reason, error) {
	if !st.request.moves || st.state.Claim != nil || !needsCheckpoint(st.state, st.container.Name()) {
		return nil, nil
	}
	answer := st.askForClaim(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if answer.Verdict == agentapi.StillSaving && st.mayWaitLonger() {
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
	if problem.Is(podstate.Missing) && st.request.required {
		if answer.CheckpointName != "" {
			problem.Message += "; to let it start cold, delete the Checkpoint " + answer.CheckpointName
		}
		return problem, nil // kubelet's next try asks again.
	}

	err := st.update(func(pod *podstate.Pod) error {
		pod.RecordClaim(podstate.Claim{CheckpointName: answer.CheckpointName, CheckpointID: answer.CheckpointID})
		return nil
	})
	if answer.Obstacle != "" {
		st.notify("this pod will not be saved when it is evicted: " + answer.Obstacle)
	}
	if !st.request.hasWarmStart() {
		return problem, err
	}
	if problem.Is(podstate.Missing) {
		st.notify(problem.Message)
	}
	return nil, err
}

// notify also reaches the log of the container that is starting, which the pod's record may not have yet.
func (st *start) notify(notice string) {
	st.starter.notify(st.state.ID, notice)
	if st.state.ByID(st.container.Status.GetId()) == nil {
		tellContainer(st.container.Status.GetLogPath(), notice)
	}
}

func (st *start) askForClaim(ctx context.Context) agentapi.Answer {
	subject := subjectOf(st.state)
	if err := st.starter.checkCanMove(subject.Namespace); err != nil {
		return agentapi.Answer{Verdict: agentapi.Denied, Reason: err.Error()}
	}
	// Another sandbox of the pod has another transaction, and cannot know whether this one has run.
	question := agentapi.Question{Kind: agentapi.ClaimMove, Pod: subject, Claimant: st.state.ID}
	return st.starter.cluster.Ask(ctx, question, min(claimTimeout, thirdOfRemainingTime(ctx)))
}

// mayWaitLonger counts from the pod's first wait, since pulling its images may have taken long.
func (st *start) mayWaitLonger() bool {
	st.sandbox.firstWait.CompareAndSwap(nil, new(time.Now()))
	return time.Since(*st.sandbox.firstWait.Load()) < maxArrivalTime
}

// fetchClaimed tries harder than a warm start does, since a cold start loses the state for good.
func (st *start) fetchClaimed(ctx context.Context) (*podstate.Reason, error) {
	ref := st.checkpointRef()
	st.starter.dropIfUnsynced(ref)
	var firstFailure time.Time
	for ; !st.starter.checkpoints.Store().Has(ref); sleep(ctx, time.Second) {
		err := st.starter.sharing.fetch(ctx, ref, nil, false)
		firstFailure = cmp.Or(firstFailure, time.Now())
		code := fault.Code(err)
		isFinal := code == codes.NotFound || code == codes.PermissionDenied || code == codes.FailedPrecondition
		switch {
		case err == nil:
			return nil, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, errStillFetching) && st.mayWaitLonger():
			return nil, fault.New(codes.Unavailable, "waiting, because %w", err)
		case isFinal || time.Since(firstFailure) > registryOutageTimeout:
			return podstate.NewReason(podstate.Missing, podstate.ByNode, "it cannot resume its predecessor: "+err.Error()), nil
		}
	}
	return nil, nil
}

// dropIfUnsynced removes a copy from before the node's last boot, so that the registry's is used. It may not have reached the disk.
func (s *Starter) dropIfUnsynced(ref store.Ref) {
	entry, err := s.checkpoints.Store().Get(ref)
	if err != nil {
		return
	}
	info, err := os.Stat(entry.Path)
	var system unix.Sysinfo_t
	if err == nil && unix.Sysinfo(&system) == nil && time.Since(info.ModTime()) > time.Duration(system.Uptime)*time.Second {
		_ = s.checkpoints.Store().Remove(ref) // If it stays, its checksums decide.
	}
}

// checkClaimed is checkNamed for the checkpoint of a move. A process that goes on keeps its environment, as it would have without the move.
func (st *start) checkClaimed(ctx context.Context, name string) *podstate.Reason {
	if st.lease.ID != st.state.Claim.CheckpointID {
		return podstate.NewReason(podstate.Refused, podstate.ByNode, fmt.Sprintf("checkpoint %s is not the one that the pod has claimed", name))
	}
	saved, err := checkpoint.Inspect(ctx, st.lease.Path)
	if err != nil {
		return podstate.NewReason(podstate.Refused, podstate.CauseOf(err), fmt.Sprintf("checkpoint %s: %v", name, err))
	}
	if found := st.environmentDifferences(saved); len(found) > 0 {
		st.notify(found.clause() + " from the pod that moved here, and its processes keep what they had")
	}
	return nil
}
