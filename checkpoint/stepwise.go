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
	p := &plan{options: options{lazy: step.Lazy, volumeLimit: m.limits.Volumes}, step: &step, pod: step.Pod, records: podRecords(m.stateDir, step.Pod.Status.GetId())}
	defer os.RemoveAll(p.records.others())
	err := fault.Contain(func() error { return m.prepare(ctx, p) })()
	if err != nil {
		return errors.Join(err, os.RemoveAll(p.records.containerDir(step.ContainerID)))
	}
	return nil
}

func (m *Manager) prepare(ctx context.Context, p *plan) (err error) {
	if p.criu, err = runtime.FindCRIU(ctx); err != nil {
		return err
	}
	if p.cp, err = format.Open(p.step.Dir); err != nil {
		return err
	}
	defer p.cp.Close()
	if p.cp.ID != p.step.CheckpointID {
		return fault.New(codes.Aborted, "the checkpoint was replaced while the pod was starting")
	}
	if err := p.checkNode(ctx); err != nil {
		return err
	}
	// An earlier try at this start may have been cut short.
	if err := errors.Join(os.RemoveAll(p.records.containerDir(p.step.ContainerID)), os.RemoveAll(p.records.others())); err != nil {
		return err
	}
	err = runAll(ctx, 2, []step{p.checkBulk, func(ctx context.Context) error {
		if err := m.addTarget(ctx, p, p.step.ContainerID); err != nil {
			return err
		}
		return p.addOthers(ctx)
	}})
	if err != nil {
		return err
	}
	return p.commit()
}

// addOthers reads the images of the pod's other containers, for what they share with this one.
func (p *plan) addOthers(ctx context.Context) error {
	for i, saved := range p.cp.Containers {
		if i == p.targets[0].index {
			continue
		}
		other := &target{index: i, record: containerRecord{Name: saved.Name}}
		err := other.copyImages(ctx, p.cp, p.records.other(i))
		if err == nil {
			other.record.Segments, err = other.images.AttachedSegments()
		}
		if err != nil {
			return inContainer(saved.Name, unreadable(err))
		}
		p.others = append(p.others, other)
	}
	return nil
}

// FellBack returns why a container that was prepared with OrCold has started cold, or "".
func (m *Manager) FellBack(podID, containerID string) string {
	reason, _ := fallbackFile.Read(podRecords(m.stateDir, podID).fallback(containerID))
	return reason
}

// Abandon says that no more of a pod's containers will be restored, so that those that were stop waiting for them.
func (m *Manager) Abandon(podID string) error {
	pod, _ := podRecordFile.Read(podRecords(m.stateDir, podID).pod())
	return pod.releaseHolds()
}
