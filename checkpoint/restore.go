package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/parallel"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/checkpoint/internal/prepare"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// createLimit bounds the creation of a pod or container, which is not cancelled
// with the call: a roll-back could miss what containerd finished a moment later.
const createLimit = 2 * time.Minute

// Restore creates a pod and its containers from the request alone, and checks the
// checkpoint against them. Starting a container then resumes its processes.
// On any failure the pod is removed.
func (m *Manager) Restore(ctx context.Context, req *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	opts, err := parseRestoreRequest(ctx, req)
	if err != nil {
		return nil, err
	}
	defer procs.Widen()()
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	resp, err := m.restore(ctx, req, opts)
	if err != nil {
		return nil, fmt.Errorf("restore pod %q: %w", podName(req.GetConfig()), fault.Interrupted(ctx, err))
	}
	slog.Info("restored pod", "pod", podName(req.GetConfig()), "id", resp.GetPodSandboxId(), "checkpoint", req.GetCheckpointPath())
	return resp, nil
}

func (m *Manager) restore(ctx context.Context, req *cri.RestorePodRequest, opts options) (*cri.RestorePodResponse, error) {
	twin, criu, err := m.requirements(ctx, req.GetRuntimeHandler())
	if err != nil {
		return nil, err
	}
	if err := m.restores.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.restores.Release(1)
	cp, err := format.Open(req.GetCheckpointPath())
	if err != nil {
		return nil, err
	}
	defer cp.Close()
	p := &prepare.Preparation{Checkpoint: cp, CRIU: criu, Lazy: opts.lazy, CloseTCP: opts.closeTCP}
	if err := cmp.Or(checkNames(cp, req.GetContainerConfigs()), p.CheckNode(ctx)); err != nil {
		return nil, err
	}
	return m.restoreOrRollBack(ctx, req, twin, p)
}

func checkNames(cp *format.Checkpoint, configs []*cri.ContainerConfig) error {
	var saved, asked []string
	for _, c := range cp.Containers {
		saved = append(saved, c.Name)
	}
	for _, c := range configs {
		asked = append(asked, c.GetMetadata().GetName())
	}
	slices.Sort(saved)
	if slices.Sort(asked); !slices.Equal(saved, asked) {
		return fault.New(codes.InvalidArgument, "the checkpoint has the containers %.64q and the request has %.64q; name exactly the saved ones", saved, asked)
	}
	return nil
}

func (m *Manager) restoreOrRollBack(ctx context.Context, req *cri.RestorePodRequest, twin string, p *prepare.Preparation) (*cri.RestorePodResponse, error) {
	token := rand.Text()
	if err := restoreJournal.Write(m.restoreIntentPath(token), restoreIntent{token, statefile.BootID()}); err != nil {
		return nil, fmt.Errorf("write the journal: %w", err)
	}
	run := runtime.OnTwin(&cri.RunPodSandboxRequest{Config: req.GetConfig(), RuntimeHandler: req.GetRuntimeHandler()}, twin, token)
	// The large files are read while containerd works.
	err := parallel.Run(ctx, 2, []parallel.Task{
		p.CheckBulk,
		func(ctx context.Context) error { return m.createAll(ctx, p, run, req.GetContainerConfigs()) },
	})
	if err == nil {
		err = fault.Contain(p.Commit)()
	}
	if err == nil {
		err = context.Cause(ctx) // The caller would never learn of the pod.
	}
	if err == nil {
		err = restoreJournal.Remove(m.restoreIntentPath(token))
	}
	if err != nil {
		m.rollBack(token, p.Unanswered)
		return nil, err
	}
	restoredBytes.Observe(float64(p.Checkpoint.Size()))
	resp := &cri.RestorePodResponse{PodSandboxId: p.Pod.Status.GetId()}
	resp.RestoredContainers = p.Restored()
	return resp, nil
}

func (m *Manager) createAll(ctx context.Context, p *prepare.Preparation, run *cri.RunPodSandboxRequest, configs []*cri.ContainerConfig) error {
	whole, cancel := context.WithTimeout(context.WithoutCancel(ctx), createLimit)
	defer cancel()
	created, err := m.client.RunPodSandbox(whole, run)
	if err != nil {
		p.Unanswered = isUnanswered(err)
		return fmt.Errorf("create the sandbox: %w", err)
	}
	if p.Pod, err = m.client.InspectPod(ctx, created.GetPodSandboxId()); err != nil {
		return err
	}
	p.Records = plan.For(m.stateDir, created.GetPodSandboxId())
	for _, config := range configs {
		ctr, err := m.client.CreateContainer(whole, &cri.CreateContainerRequest{PodSandboxId: created.GetPodSandboxId(), Config: config, SandboxConfig: p.Pod.Config})
		if err == nil {
			err = p.AddTarget(ctx, m.client, ctr.GetContainerId())
		}
		if err != nil {
			return fault.InContainer(config.GetMetadata().GetName(), err)
		}
	}
	return nil
}

var restoredBytes = promauto.NewHistogram(prometheus.HistogramOpts{
	Name: "cri_shim_restore_size_bytes", Help: "Sizes of the checkpoints that were restored.", Buckets: prometheus.ExponentialBuckets(1<<20, 4, 10),
})
