package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"syscall"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/parallel"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/checkpoint/internal/prepare"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/runtime"
)

// Step asks for one container to be restored. kubelet creates and starts a pod's
// containers one at a time, and does not say which are to come.
type Step struct {
	Pod         *runtime.Pod
	ContainerID string
	// Dir and CheckpointID name the checkpoint, which must be the same for the whole pod.
	Dir, CheckpointID string
	// Fixed picks the entries of an environment that must be as they were saved.
	Fixed func(environment []string) []string
	Lazy  bool
	// Signal, if not zero, is sent to the first process as it resumes.
	Signal syscall.Signal
	// OrCold has the container started from its image if CRIU fails.
	OrCold bool
}

// Restorable returns a copy of a request for a pod whose containers Prepare can be used on.
func (m *Manager) Restorable(ctx context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxRequest, error) {
	if users := req.GetConfig().GetLinux().GetSecurityContext().GetNamespaceOptions().GetUsernsOptions(); users != nil && users.GetMode() != cri.NamespaceMode_NODE {
		return nil, fault.New(codes.FailedPrecondition, "the pod has a user namespace, which CRIU cannot restore into; run it with hostUsers: true")
	}
	twin, _, err := m.requirements(ctx, req.GetRuntimeHandler())
	if err != nil {
		return nil, err
	}
	return runtime.OnTwin(req, twin, rand.Text()), nil
}

// Prepare makes the checks of Restore for one created container, so that starting
// it resumes its processes. After a failure, starting it starts it cold.
func (m *Manager) Prepare(ctx context.Context, step Step) error {
	if err := m.restores.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.restores.Release(1)
	defer procs.Widen()()
	p := &prepare.Preparation{Lazy: step.Lazy, MaxVolumeBytes: int64(m.limits.Volumes), Step: &prepare.Step{Fixed: step.Fixed, Signal: step.Signal, OrCold: step.OrCold}, Pod: step.Pod, Records: plan.For(m.stateDir, step.Pod.Status.GetId())}
	defer os.RemoveAll(p.Records.Others())
	err := fault.Contain(func() error { return m.prepareStep(ctx, p, step) })()
	if err != nil {
		return errors.Join(err, os.RemoveAll(p.Records.ContainerDir(step.ContainerID)))
	}
	return nil
}

func (m *Manager) prepareStep(ctx context.Context, p *prepare.Preparation, step Step) (err error) {
	if p.CRIU, err = runtime.FindCRIU(ctx); err != nil {
		return err
	}
	if p.Checkpoint, err = format.Open(step.Dir); err != nil {
		return err
	}
	defer p.Checkpoint.Close()
	if p.Checkpoint.ID != step.CheckpointID {
		return fault.New(codes.Aborted, "the checkpoint was replaced while the pod was starting")
	}
	if err := p.CheckNode(ctx); err != nil {
		return err
	}
	// An earlier try at this start may have been cut short.
	if err := errors.Join(os.RemoveAll(p.Records.ContainerDir(step.ContainerID)), os.RemoveAll(p.Records.Others())); err != nil {
		return err
	}
	err = parallel.Run(ctx, 2, []parallel.Task{p.CheckBulk, func(ctx context.Context) error {
		if err := p.AddTarget(ctx, m.client, step.ContainerID); err != nil {
			return err
		}
		return p.AddOthers(ctx)
	}})
	if err != nil {
		return err
	}
	return p.Commit()
}

// FellBack returns why a container that was prepared with OrCold has started cold, or "".
func (m *Manager) FellBack(podID, containerID string) string {
	reason, _ := plan.FallbackFile.Read(plan.For(m.stateDir, podID).Fallback(containerID))
	return reason
}

// Abandon says that no more of a pod's containers will be restored, so that those that were stop waiting for them.
func (m *Manager) Abandon(podID string) error {
	pod, _ := plan.PodFile.Read(plan.For(m.stateDir, podID).Pod())
	return pod.ReleaseHolds()
}
