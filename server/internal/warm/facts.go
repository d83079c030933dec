package warm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// lateContainerGap is the longest pause that kubelet makes between two containers whose images it has.
// A container that comes later than that was added by someone, as kubectl debug does.
const lateContainerGap = 10 * time.Second

// gatherFacts looks up all that decide needs. It fails only if kubelet should try again.
func (st *start) gatherFacts(ctx context.Context) (facts, error) {
	name := st.container.Name()
	request, requestErr := parseRequest(st.pod.Config, name)
	st.request = request
	known := facts{container: name, automatic: request.isAutomatic(), required: request.required, mayDiffer: request.mayDiffer}
	if requestErr != nil {
		known.problem = podstate.NewReason(podstate.Invalid, podstate.ByPod, requestErr.Error())
		return known, nil
	}

	problem, err := st.claimCheckpoint(ctx)
	if problem != nil || err != nil {
		known.automatic = false // No later pod would be spared a cold start by this one's.
		known.problem = problem
		return known, err
	}
	if st.state.Resumes() {
		return st.gatherFactsOfMove(ctx, known)
	}

	if request.isAutomatic() {
		known.missedByCapture = st.isMissedByCapture()
		err := st.identify(ctx)
		if isTransient(ctx, err) {
			return known, err
		}
		if err != nil {
			known.problem = podstate.NewReason(podstate.Unsupported, podstate.ByNode, err.Error())
			return known, st.update(ruleOutCaptureSilently) // Its key is incomplete.
		}
	}
	if !needsCheckpoint(st.state, name) {
		return known, nil
	}
	// Probes cannot have made the pod ready while one of its containers has yet to start.
	if request.ready != nil && slices.ContainsFunc(st.state.All(), (*podstate.Container).HasRun) {
		seen, err := st.starter.newLookout(st.pod, request, st.sandbox).look(ctx)
		if isTransient(ctx, err) {
			return known, err
		}
		st.wasReady = seen.Ready || err != nil // If nobody could look, it may have served.
	}
	st.findCheckpoint(ctx, &known)
	return known, context.Cause(ctx)
}

func (st *start) gatherFactsOfMove(ctx context.Context, known facts) (_ facts, err error) {
	st.request = st.request.resuming(store.Ref{Namespace: st.pod.Config.GetMetadata().GetNamespace(), Name: st.state.Claim.CheckpointName})
	known.automatic = false
	if !needsCheckpoint(st.state, known.container) {
		return known, nil
	}
	known.problem, err = st.fetchClaimed(ctx)
	if known.problem == nil && err == nil {
		st.findCheckpoint(ctx, &known)
	}
	return known, cmp.Or(err, context.Cause(ctx))
}

func ruleOutCaptureSilently(pod *podstate.Pod) error {
	pod.RuleOutCapture(nil)
	return nil
}

// isMissedByCapture tells a container that was slow to start from one for debugging, which the CRI does not mark.
// It takes two observations: on the captured pod after its capture, and then straight after the start of a clone.
func (st *start) isMissedByCapture() (missed bool) {
	name := st.container.Name()
	if st.state.Containers[name] != nil {
		return false
	}
	template := templateKey(st.pod.Config)
	if st.state.Is(podstate.Captured) {
		st.starter.history.change(template, func(t *templateHistory) { t.noteLateContainer(name) })
		return false
	}
	isLate := slices.Contains(st.starter.history.get(template).LateContainers, name)
	return isLate && st.state.Is(podstate.Warm) && st.sandbox.sinceLastStart() < lateContainerGap
}

// identify records the container's key and, with the pod's first container, the name of its checkpoint.
func (st *start) identify(ctx context.Context) error {
	name := st.container.Name()
	if !st.state.MayRestore() && !st.state.Is(podstate.AwaitingReady, podstate.Capturing) {
		return nil
	}
	imageID, err := st.starter.containerd.ImageID(ctx, st.container)
	if err != nil {
		return err
	}
	key := st.request.keyOf(st.container, imageID)
	var template podstate.Template
	if st.state.Template == nil {
		template.PodDir = podDir(st.container, st.pod.Config.GetMetadata().GetUid())
		template.MountedDigest, err = st.request.mountedDigest(template.PodDir)
		if err != nil {
			return err
		}
		template.CheckpointName, err = st.withNodeClass(ctx, automaticName(templateKey(st.pod.Config), template.MountedDigest, name, key))
		if err != nil {
			return err
		}
	}
	return st.update(func(pod *podstate.Pod) error {
		pod.Identify(template, name, key)
		return nil
	})
}

// checkpointRef names the checkpoint that the pod asks for.
func (st *start) checkpointRef() store.Ref {
	if st.state.Template == nil {
		return st.request.from
	}
	return store.Ref{Namespace: st.pod.Config.GetMetadata().GetNamespace(), Name: st.state.Template.CheckpointName}
}

// findCheckpoint looks afresh for each container, and takes a lease that lasts until the pod's last one is restored.
func (st *start) findCheckpoint(ctx context.Context, known *facts) {
	ref := st.checkpointRef()
	history := st.starter.history.get(templateKey(st.pod.Config))
	lease, err := st.leaseCheckpoint(ctx, ref, history.Retired)
	if err != nil {
		message := err.Error()
		if st.request.isAutomatic() {
			message += history.whyMissing()
		}
		known.problem = podstate.NewReason(podstate.Missing, podstate.ByNode, message)
		return
	}
	lease.Touch()
	st.sandbox.setLease(lease)
	st.lease = lease

	known.checkpoint = podstate.Checkpoint{Name: ref.String(), ID: lease.ID, Created: lease.Created, Containers: lease.Containers}
	known.savedKeys = map[string]podstate.Key{}
	for name, key := range lease.Keys {
		known.savedKeys[name] = podstate.Key(key)
	}
	if lease.Damage != "" {
		known.problem = podstate.NewReason(podstate.Refused, podstate.ByCheckpoint, fmt.Sprintf("checkpoint %s: %s", ref, lease.Damage))
	} else if err := checkContainerNames(st.pod.Config, lease.Containers); err != nil {
		known.problem = podstate.NewReason(podstate.Invalid, podstate.ByPod, err.Error())
	} else if st.state.Resumes() {
		known.problem = st.checkClaimed(ctx, ref.String())
	} else if !st.request.isAutomatic() {
		known.problem = st.checkNamed(ctx, ref.String())
	}
}

func (st *start) leaseCheckpoint(ctx context.Context, ref store.Ref, retired []string) (*store.Lease, error) {
	sharing := st.starter.sharing
	lease, err := sharing.use(ref, st.request.lazy)
	if fault.Code(err) == codes.NotFound && sharing.isOn() && !st.state.HasRestored() {
		err = sharing.fetch(ctx, ref, retired, st.request.lazy)
		if err == nil {
			lease, err = sharing.use(ref, st.request.lazy)
		}
	}
	if err != nil || !lease.IsArriving {
		return lease, err
	}
	if err := sharing.checkStillWanted(ref, lease.ID, retired); err != nil {
		lease.Close()
		return nil, err
	}
	return lease, nil
}
