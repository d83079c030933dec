package warm

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	pollInterval = 50 * time.Millisecond
	// watchLimit is how long a pod may take to give its signal.
	watchLimit = time.Hour
	// settleTime without a new container is taken to mean that kubelet has started them all.
	settleTime   = time.Second
	captureLimit = 10 * time.Minute
	// lateContainerLimit after a capture, a new container is taken to be one for debugging.
	lateContainerLimit = 10 * time.Minute
	// infancy is how long a clone must live to count in its checkpoint's favour.
	infancy = time.Minute
)

// candidate is a pod that started cold, and is captured if it is the first of its kind to be ready.
type candidate struct {
	*Starter
	request
	pod     *pod
	sandbox *runtime.Pod
	ref     store.Ref
}

func (st *start) watch(ctx context.Context) {
	if st.Outcome == unsupported {
		return
	}
	if !st.watched {
		st.watched, st.pids = true, map[string]int{}
		st.spawn((&candidate{st.Starter, st.request, st.pod, st.sandbox, st.Ref}).run)
	}
	st.notePid(ctx)
}

func (st *start) notePid(ctx context.Context) {
	if ctr, err := st.Containerd.InspectContainer(ctx, st.ctr.Status.GetId()); err == nil {
		st.pids[ctr.Name()] = ctr.Pid
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (c *candidate) run(ctx context.Context) {
	if !c.awaitSignal(ctx) {
		return
	}
	var allowed bool
	kin := family(c.sandbox.Config)
	c.history.with(kin, func(l *lineage) { allowed = !c.Checkpoints.Store().Has(c.ref) && l.begin(time.Now()) })
	if !allowed {
		return
	}
	err := c.capture(ctx)
	c.history.with(kin, func(l *lineage) { l.end(err, time.Now()) })
	if err != nil {
		events.WithLabelValues("capture_failed").Inc()
		slog.Warn("could not capture a pod for warm starts", "pod", podName(c.sandbox.Config), "error", err)
		return
	}
	events.WithLabelValues("captured").Inc()
	slog.Info("captured a pod for warm starts", "pod", podName(c.sandbox.Config), "checkpoint", c.ref.String())
	if c.Remote.Repository != "" {
		c.push(ctx, c.ref)
	}
}

func (c *candidate) awaitSignal(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, watchLimit)
	defer cancel()
	for tick := 0; pause(ctx, pollInterval) && !c.Checkpoints.Store().Has(c.ref); tick++ {
		if tick%20 == 0 && c.hasEnded(ctx, c.sandbox.Status.GetId()) {
			return false
		}
		var pids []int
		c.pod.locked(func() { pids = slices.Collect(maps.Values(c.pod.pids)) })
		if c.ready.isSeen(ctx, c.sandbox, pids) {
			return true
		}
	}
	return false
}

func (s *Starter) hasEnded(ctx context.Context, sandboxID string) bool {
	list, err := s.Containerd.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		Id: sandboxID, State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY},
	}})
	return err == nil && len(list.GetItems()) == 0
}

func (c *candidate) capture(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, captureLimit)
	defer cancel()
	draft, err := c.Checkpoints.Store().Draft(c.ref)
	if err != nil {
		return err
	}
	defer draft.Close()
	var keys map[string]store.Key
	err = c.Checkpoints.Capture(ctx, c.sandbox, func() (req *cri.CheckpointPodRequest, _ map[string]store.Key, err error) {
		req = &cri.CheckpointPodRequest{PodSandboxId: c.sandbox.Status.GetId(), OutputPath: draft.Dir}
		if keys, err = c.settle(ctx); err == nil {
			req.ContainerIds, err = c.running(ctx, req.GetPodSandboxId())
		}
		return req, keys, err
	})
	if err != nil {
		return err
	}
	c.pod.mu.Lock()
	defer c.pod.mu.Unlock()
	if len(c.pod.Keys) != len(keys) {
		return errors.New("the signal came before all its containers had started")
	}
	c.pod.captured, err = draft.Commit()
	return err
}

// settle waits until kubelet seems to have started every container, and returns their keys.
func (c *candidate) settle(ctx context.Context) (map[string]store.Key, error) {
	var r record
	for wait := time.Nanosecond; wait > 0 && pause(ctx, wait); {
		c.pod.locked(func() {
			r, wait = c.pod.record, settleTime-time.Since(c.pod.lastStart)
			r.Keys = maps.Clone(r.Keys)
		})
	}
	if mounted, err := c.mounted(r.Dir); err != nil || mounted != r.Mounted {
		return nil, errors.Join(err, errors.New("a Secret or ConfigMap changed while the pod was starting"))
	}
	return r.Keys, nil
}

func (s *Starter) running(ctx context.Context, sandboxID string) (ids []string, _ error) {
	list, err := s.Containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: sandboxID, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	for _, ctr := range list.GetContainers() {
		ids = append(ids, ctr.GetId())
	}
	if err == nil && len(ids) == 0 {
		err = errors.New("it has no running container")
	}
	return ids, err
}
