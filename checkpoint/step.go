package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/checkpoint/internal/prepare"
	"github.com/cri-shim/cri-shim/checkpoint/transaction"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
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

	// The rest may be left out.

	// CheckpointName stands for Dir in the container's log.
	CheckpointName string
	// PublicVariables name the part of the new environment that every user in the container may read.
	PublicVariables []string
	// OwnVolumes name the emptyDirs in which the pod's init containers may have written other files than the source's.
	OwnVolumes []string
	// AdvanceClock moves CLOCK_MONOTONIC on by the checkpoint's age.
	AdvanceClock bool
	// IsArriving says that Dir is that of a lease which says so.
	IsArriving bool
	// UsesWorkingSet lets a lazy restore keep, beside the checkpoint, which pages its clones need first.
	UsesWorkingSet bool
	// IsMove says that the pod has claimed a checkpoint of Manager.Move. It goes on as the same processes, and is no clone.
	IsMove bool
	// Began is when the start was asked for.
	Began time.Time
}

// Restorable returns a copy of a request for a pod whose containers Prepare can be used on.
func (m *Manager) Restorable(ctx context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxRequest, error) {
	users := req.GetConfig().GetLinux().GetSecurityContext().GetNamespaceOptions().GetUsernsOptions()
	if users != nil && users.GetMode() != cri.NamespaceMode_NODE {
		return nil, podstate.WithCause(podstate.ByPod, fault.New(codes.FailedPrecondition, "the pod has a user namespace, which CRIU cannot restore into; run it with hostUsers: true"))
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
	began := cmp.Or(step.Began, time.Now())
	criu, err := runtime.FindCRIU(ctx)
	if err != nil {
		return err
	}
	status, err := m.containerd.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: step.ContainerID})
	if err != nil {
		return err
	}
	transactionID, err := m.settledTransaction(ctx, step.Pod)
	if err != nil {
		return err
	}

	// The lock keeps the collector and the wrapper from plans that are half written.
	plans := plan.For(m.stateDir, step.Pod.Status.GetId())
	if err := os.MkdirAll(string(plans), 0o700); err != nil {
		return err
	}
	unlock, err := transaction.LockRestore(ctx, plans)
	if err != nil {
		return err
	}
	defer unlock()

	err = fault.Contain(func() error {
		_, err := m.prepare(ctx, prepareRequest{
			transactionID: transactionID,
			dir:           step.Dir,
			name:          step.CheckpointName,
			options: prepare.Options{
				CRIU:               criu,
				Lazy:               step.Lazy,
				IsArriving:         step.IsArriving,
				UsesWorkingSet:     step.UsesWorkingSet,
				VolumesMayBeFilled: true,
				MaxBackupBytes:     int64(m.limits.Volumes),
				Fixed:              step.Fixed,
				PublicVariables:    step.PublicVariables,
				Signal:             step.Signal,
				OwnVolumes:         step.OwnVolumes,
				InitFiles:          transaction.InitFiles(m.stateDir, transactionID),
				AdvanceClock:       step.AdvanceClock,
				FreshRandom:        !step.IsMove,
				IsMove:             step.IsMove,
			},
			orCold:     step.OrCold,
			began:      began,
			check:      step.checkID,
			containers: []string{status.GetStatus().GetMetadata().GetName()},
			getContainers: func(context.Context) (*runtime.Pod, []string, error) {
				return step.Pod, []string{step.ContainerID}, nil
			},
		})
		return err
	})()
	if err != nil {
		return errors.Join(err, os.RemoveAll(plans.ContainerDir(status.GetStatus().GetId())))
	}
	return nil
}

func (s Step) checkID(found podstate.Checkpoint) error {
	if found.ID != s.CheckpointID {
		return fault.New(codes.Aborted, "the checkpoint was replaced while the pod was starting")
	}
	return nil
}

// settledTransaction begins one if the caller has not.
func (m *Manager) settledTransaction(ctx context.Context, pod *runtime.Pod) (string, error) {
	id, err := m.transactions.BySandbox(ctx, pod.Status.GetId())
	if err != nil {
		return "", err
	}
	if id != "" {
		_, err := m.transactions.Settle(ctx, id)
		return id, err
	}
	state := podstate.New(rand.Text(), statefile.BootID(), podstate.WarmStart, pod.Status.GetMetadata(), time.Now())
	state.SetSandbox(pod.Status.GetId())
	end, err := m.transactions.Begin(state)
	if err != nil {
		return "", err
	}
	end()
	return state.ID, nil
}

// FellBack returns why a container that was prepared with OrCold has started cold, or "".
func (m *Manager) FellBack(podID, containerID string) string {
	id, err := m.transactions.BySandbox(context.Background(), podID)
	if err != nil || id == "" {
		return ""
	}
	state, err := m.transactions.Get(id)
	if err != nil {
		return ""
	}
	c := state.ByID(containerID)
	if !c.Is(podstate.FellBack, podstate.RunningCold) || c.Reason == nil {
		return ""
	}
	return c.Reason.Message
}

// Abandon says that no more of a pod's containers will be restored, so that those that were stop waiting for them.
func (m *Manager) Abandon(podID string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	id, err := m.transactions.BySandbox(ctx, podID)
	if err != nil || id == "" {
		return err
	}
	_, err = m.transactions.Update(id, func(state *podstate.Pod) error {
		state.GoCold(podstate.NewReason(podstate.Refused, podstate.ByPod, "the restore of the pod was abandoned"))
		return nil
	})
	if err != nil {
		return err
	}
	_, err = m.transactions.Settle(ctx, id)
	return err
}
