package restore

import (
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

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/prepare"
	"github.com/cri-shim/cri-shim/checkpoint/internal/request"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// createTimeout bounds the creation of a pod and its containers, which is not cancelled
// with the call: a roll-back could miss what containerd finished a moment later.
const createTimeout = 2 * time.Minute

var restoredBytes = promauto.NewHistogram(prometheus.HistogramOpts{
	Name:    "cri_shim_restore_size_bytes",
	Help:    "Sizes of the checkpoints that were restored.",
	Buckets: prometheus.ExponentialBuckets(1<<20, 4, 10),
})

// RestorePod creates a pod and its containers from the request alone, and checks the
// checkpoint against them. Starting a container then resumes its processes.
// On any failure the pod is removed.
func (r *Restorer) RestorePod(ctx context.Context, req *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	options, err := parseRequest(ctx, req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := request.BeforeDeadline(ctx)
	defer cancel()
	state := podstate.New(rand.Text(), statefile.BootID(), podstate.RestorePod, req.GetConfig().GetMetadata(), time.Now())
	resp, err := r.restore(ctx, req, state, options)
	if err != nil {
		return nil, fmt.Errorf("restore pod %q: %w", state.Name, fault.Interrupted(ctx, err))
	}
	slog.Info("restored pod", "pod", state.Name, "id", resp.GetPodSandboxId(), "checkpoint", req.GetCheckpointPath())
	return resp, nil
}

func (r *Restorer) restore(ctx context.Context, req *cri.RestorePodRequest, state *podstate.Pod, options prepare.Options) (*cri.RestorePodResponse, error) {
	twin, criu, err := compat.TwinAndCRIU(ctx, r.containerd, req.GetRuntimeHandler(), r.stateDir)
	if err != nil {
		return nil, err
	}
	options.CRIU = criu
	options.MaxBackupBytes = r.maxBackupBytes

	end, err := r.journal.Begin(state)
	if err != nil {
		return nil, err
	}
	defer end()

	creator := &podCreator{
		containerd: r.containerd,
		sandbox:    runtime.OnTwin(&cri.RunPodSandboxRequest{Config: req.GetConfig(), RuntimeHandler: req.GetRuntimeHandler()}, twin, state.ID),
		containers: req.GetContainerConfigs(),
	}
	var size int64
	err = fault.Contain(func() (err error) {
		size, err = r.prepare(ctx, prepareRequest{
			transactionID: state.ID,
			dir:           req.GetCheckpointPath(),
			options:       options,
			began:         state.Created,
			check:         creator.checkNames,
			containers:    creator.names(),
			getContainers: creator.create,
		})
		return err
	})()
	if err != nil {
		r.journal.RollBack(state.ID, !creator.unanswered)
		return nil, err
	}
	restoredBytes.Observe(float64(size))
	return &creator.response, nil
}

// podCreator has containerd make what a RestorePod request describes.
type podCreator struct {
	containerd *runtime.Client
	sandbox    *cri.RunPodSandboxRequest
	containers []*cri.ContainerConfig

	response cri.RestorePodResponse
	// unanswered is set if containerd may have made the sandbox without saying so.
	unanswered bool
}

func (c *podCreator) names() (names []string) {
	for _, config := range c.containers {
		names = append(names, config.GetMetadata().GetName())
	}
	return names
}

func (c *podCreator) checkNames(checkpoint podstate.Checkpoint) error {
	saved := slices.Sorted(slices.Values(checkpoint.Containers))
	requested := slices.Sorted(slices.Values(c.names()))
	if !slices.Equal(saved, requested) {
		return fault.Invalid("the checkpoint has the containers %.64q and the request has %.64q; name exactly the saved ones", saved, requested)
	}
	return nil
}

func (c *podCreator) create(ctx context.Context) (_ *runtime.Pod, ids []string, _ error) {
	uncancelled, cancel := context.WithTimeout(context.WithoutCancel(ctx), createTimeout)
	defer cancel()
	created, err := c.containerd.RunPodSandbox(uncancelled, c.sandbox)
	if err != nil {
		c.unanswered = slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled}, fault.Code(err))
		return nil, nil, fmt.Errorf("create the sandbox: %w", err)
	}
	c.response.PodSandboxId = created.GetPodSandboxId()
	pod, err := c.containerd.InspectPod(ctx, created.GetPodSandboxId())
	if err != nil {
		return nil, nil, err
	}
	for _, config := range c.containers {
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		name := config.GetMetadata().GetName()
		container, err := c.containerd.CreateContainer(uncancelled, &cri.CreateContainerRequest{PodSandboxId: created.GetPodSandboxId(), Config: config, SandboxConfig: pod.Config})
		if err != nil {
			return nil, nil, fault.InContainer(name, err)
		}
		ids = append(ids, container.GetContainerId())
		c.response.RestoredContainers = append(c.response.RestoredContainers, &cri.RestoredContainer{Name: name, ContainerId: container.GetContainerId()})
	}
	return pod, ids, nil
}
