package warm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// leaseLimit bounds how long a pod that is still starting keeps its checkpoint from eviction.
const leaseLimit = 30 * time.Minute

// start is a start of one container. Its pod is locked.
type start struct {
	*Starter
	*pod
	request
	sandbox *runtime.Pod
	ctr     *runtime.Container
}

// coldError is a reason for a cold start, with its label in the metric.
type coldError struct {
	outcome string
	error
}

// StartContainer has forward start a container, after preparing its restore if it is to have one.
func (s *Starter) StartContainer(ctx context.Context, id string, forward func() error) error {
	if id == "" || len(s.Namespaces) == 0 || s.isIdle() {
		return forward()
	}
	list, _ := s.Containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{Id: id}})
	if len(list.GetContainers()) != 1 || list.GetContainers()[0].GetState() != cri.ContainerState_CONTAINER_CREATED {
		return forward() // containerd says what is wrong.
	}
	ctr := list.GetContainers()[0]
	p := s.bySandbox(ctr.GetPodSandboxId())
	if p == nil {
		return forward()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer func() { p.lastStart = time.Now() }()
	name := ctr.GetMetadata().GetName()
	st, err := s.inspect(ctx, p, ctr)
	if err != nil {
		return err
	}
	if p.Starts[name]++; p.Starts[name] > 1 {
		err = st.rerun(ctx, forward)
	} else {
		err = st.run(ctx, forward)
	}
	if err != nil {
		// kubelet tries again, and that counts as the same start.
		if p.Starts[name]--; p.Starts[name] == 0 {
			delete(p.Starts, name)
		}
	}
	if saveErr := p.save(); saveErr != nil {
		slog.Warn("could not record a warm start", "error", saveErr)
	}
	return err
}

func (s *Starter) inspect(ctx context.Context, p *pod, listed *cri.Container) (st *start, err error) {
	st = &start{Starter: s, pod: p}
	if st.sandbox, err = s.Containerd.InspectPod(ctx, listed.GetPodSandboxId()); err != nil {
		return nil, err
	}
	st.ctr, err = s.Containerd.InspectContainer(ctx, listed.GetId())
	return st, err
}

// rerun is cold. If the pod is only part restored, the rest would not match and is cold too.
func (st *start) rerun(ctx context.Context, forward func() error) error {
	if st.Restored && st.Cold == "" && !st.allStarted() {
		reason := fmt.Sprintf("container %q was started again before the pod was whole", st.ctr.Name())
		if st.SavedKeys != nil {
			st.retire(family(st.sandbox.Config), st.Ref, st.ID, reason)
		}
		st.goCold(&coldError{"failed", errors.New(reason)})
	}
	err := forward()
	if st.watched {
		st.notePid(ctx)
	}
	return err
}

func (st *start) allStarted() bool {
	return !slices.ContainsFunc(st.Saved, func(name string) bool { return st.Starts[name] == 0 })
}

func (st *start) run(ctx context.Context, forward func() error) error {
	if st.captured.ID != "" && time.Since(st.captured.Created) < lateContainerLimit {
		st.retire(family(st.sandbox.Config), st.Ref, st.captured.ID, fmt.Sprintf("the signal came before container %q had started", st.ctr.Name()))
	}
	prepared, cold := st.prepare(ctx)
	// The first pod of an automatic family has to start cold, or none ever could start warm.
	if cold != nil && st.required && (st.ready == nil || cold.outcome != "missing" && cold.outcome != "outdated") {
		st.refuse(cold)
		return fault.New(codes.FailedPrecondition, "container %q cannot be restored, and %s is \"fail\": %w", st.ctr.Name(), failureKey, cold.error)
	}
	if cold != nil {
		st.goCold(cold)
	}
	if err := forward(); err != nil {
		if prepared && st.required {
			st.refuse(st.blame(ctx, "failed", err))
		} else if prepared {
			st.goCold(st.blame(ctx, "failed", err))
		}
		return err
	}
	if prepared {
		st.afterRestore(ctx)
	}
	if st.ready != nil && st.Cold != "" && !st.Restored {
		st.watch(ctx)
	}
	return nil
}

// refuse has kubelet's next try look for a checkpoint afresh, as this one may be retired or replaced.
func (st *start) refuse(cold *coldError) {
	if st.release(); !st.Restored {
		st.ID, st.Saved, st.SavedKeys = "", nil, nil
	}
	st.report(cold, "not starting")
}

// prepare returns neither true nor a reason for a container that the checkpoint does not have, such as an init container.
func (st *start) prepare(ctx context.Context) (prepared bool, cold *coldError) {
	if !st.Wants(st.sandbox.Config) {
		return false, nil
	}
	var err error
	if st.request, err = parseRequest(st.sandbox.Config, st.ctr.Name()); err != nil {
		return false, &coldError{"invalid", err}
	}
	if err := st.identify(ctx); err != nil {
		st.ready = nil
		return false, &coldError{"failed", err}
	}
	if st.Cold != "" {
		return false, st.stillCold()
	}
	if cold := st.find(ctx); cold != nil {
		return false, cold
	}
	if saved, ok := st.SavedKeys[st.ctr.Name()]; ok && st.ready != nil {
		if part := difference(saved, st.Keys[st.ctr.Name()]); part != "" {
			st.retire(family(st.sandbox.Config), st.Ref, st.ID, "")
			return false, &coldError{"outdated", fmt.Errorf("its %s differs from that in checkpoint %s; if it does in every pod, see %s", part, st.Ref, mayDifferKey)}
		}
	}
	if !slices.Contains(st.Saved, st.ctr.Name()) {
		return false, nil
	}
	if err := st.save(); err != nil {
		return false, &coldError{"failed", fmt.Errorf("cri-shim cannot keep its record of the pod: %w", err)}
	}
	if err := st.prepareRestore(ctx); err != nil {
		return false, st.blame(ctx, "refused", err)
	}
	return true, nil
}

func (st *start) stillCold() *coldError {
	if st.ID != "" && !slices.Contains(st.Saved, st.ctr.Name()) {
		return nil
	}
	return &coldError{st.Outcome, errors.New(st.Cold)}
}

// identify works out the checkpoint's name and, for an automatic pod, the container's key.
func (st *start) identify(ctx context.Context) (err error) {
	if st.ready == nil {
		st.Ref = st.from
		return nil
	}
	imageID, err := st.Containerd.ImageID(ctx, st.ctr)
	if err != nil {
		return err
	}
	key, metadata := st.keyOf(st.ctr, imageID), st.sandbox.Config.GetMetadata()
	if st.Keys[st.ctr.Name()] = key; st.Ref.Name != "" {
		return nil
	}
	st.Dir = podDir(st.ctr, metadata.GetUid())
	if st.Mounted, err = st.mounted(st.Dir); err != nil {
		return err
	}
	st.Ref = store.Ref{Namespace: metadata.GetNamespace(), Name: automaticName(family(st.sandbox.Config), st.Mounted, st.ctr.Name(), key)}
	return nil
}

// find takes a lease on the checkpoint, which lasts until the pod's last container is restored.
func (st *start) find(ctx context.Context) *coldError {
	if st.lease != nil || st.ID != "" && !slices.Contains(st.Saved, st.ctr.Name()) {
		return nil
	}
	lease, err := st.Checkpoints.Store().Use(st.Ref)
	if fault.Code(err) == codes.NotFound && st.Remote.Repository != "" && st.ID == "" {
		if err = st.fetch(ctx, family(st.sandbox.Config), st.Ref); err == nil {
			lease, err = st.Checkpoints.Store().Use(st.Ref)
		}
	}
	if err != nil {
		return &coldError{"missing", st.explainMissing(err)}
	}
	if !st.Restored {
		st.ID, st.Saved, st.SavedKeys = lease.ID, lease.Containers, lease.Keys
	}
	if lease.Damage != "" {
		lease.Close()
		return st.blame(ctx, "refused", errors.New(lease.Damage))
	}
	st.lease = lease
	lease.Touch()
	time.AfterFunc(leaseLimit, lease.Close)
	return nil
}

func (st *start) explainMissing(err error) error {
	if st.ready == nil {
		return err
	}
	st.history.with(family(st.sandbox.Config), func(l *lineage) {
		if l.lastFailure != "" {
			err = fmt.Errorf("%w; the last one failed: %s", err, l.lastFailure)
		}
	})
	return err
}

func (st *start) prepareRestore(ctx context.Context) error {
	// What is left of kubelet's deadline must do for a cold start.
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	return st.Checkpoints.Prepare(ctx, checkpoint.Step{
		Pod: st.sandbox, ContainerID: st.ctr.Status.GetId(), Dir: st.lease.Path, CheckpointID: st.ID,
		Fixed: st.fixed, Lazy: st.lazy, Signal: st.signal, OrCold: !st.required,
	})
}

// blame retires an automatic checkpoint, unless the failure says nothing about it.
func (st *start) blame(ctx context.Context, outcome string, err error) *coldError {
	passing := []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Aborted}
	if st.ready != nil && ctx.Err() == nil && !slices.Contains(passing, fault.Code(err)) {
		st.retire(family(st.sandbox.Config), st.Ref, st.ID, err.Error())
	}
	return &coldError{outcome, fmt.Errorf("checkpoint %s: %w", st.Ref, err)}
}

func (st *start) afterRestore(ctx context.Context) {
	if reason := st.Checkpoints.FellBack(st.Sandbox, st.ctr.Status.GetId()); reason != "" {
		st.goCold(st.blame(ctx, "failed", errors.New(reason)))
		return
	}
	st.Restored, st.clones = true, append(st.clones, st.ctr.Status.GetId())
	starts.WithLabelValues("restored").Inc()
	slog.Info("restored container", "pod", podName(st.sandbox.Config), "container", st.ctr.Name(), "checkpoint", st.Ref.String())
	if !st.allStarted() {
		return
	}
	if st.release(); st.ready != nil {
		st.observeClone()
	}
}

// goCold applies to the rest of the pod too. Its volumes are now in use, and a later restore would write over them.
func (st *start) goCold(cold *coldError) {
	if st.Cold == "" {
		st.Cold, st.Outcome = cold.Error(), cold.outcome
	}
	st.release()
	if err := st.Checkpoints.Abandon(st.Sandbox); err != nil {
		slog.Warn("restored containers may wait for one that starts cold", "pod", podName(st.sandbox.Config), "error", err)
	}
	st.report(cold, "starting cold")
}

// report puts the reason in the metric, our log and the container's.
func (st *start) report(cold *coldError, action string) {
	starts.WithLabelValues(cold.outcome).Inc()
	slog.Warn(action, "pod", podName(st.sandbox.Config), "container", st.ctr.Name(), "reason", cold.Error())
	_ = os.MkdirAll(filepath.Dir(st.ctr.Status.GetLogPath()), 0o755) // As containerd is about to.
	log, err := os.OpenFile(st.ctr.Status.GetLogPath(), os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o640)
	if err != nil {
		return // The container may have no log.
	}
	defer log.Close()
	fmt.Fprintf(log, "%s stderr F cri-shim: %s: %.4000s\n", time.Now().Format(time.RFC3339Nano), action, strings.Join(strings.Fields(cold.Error()), " "))
}
