package checkpoint

import (
	"context"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/capture"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// Checkpoint saves a pod's selected containers and leaves them running. On any
// failure the output directory is empty again.
func (m *Manager) Checkpoint(ctx context.Context, req *cri.CheckpointPodRequest) error {
	opts, err := parseCheckpointRequest(ctx, req, m.limits)
	if err != nil {
		return err
	}
	return m.checkpoint(ctx, req, opts)
}

// Info describes a checkpoint. It comes from the checkpoint itself, so it is
// for showing to a person and is no ground for granting anything.
type Info struct {
	Created time.Time
	// Frozen is how long the pod stood still.
	Frozen  time.Duration
	Size    int64
	Handler string
	// Pod and Containers are the configurations that the pod was created with.
	Pod        *cri.PodSandboxConfig
	Containers []*cri.ContainerConfig
	// LeftOut names the containers that were running and not saved.
	LeftOut []string
	// Rounds has the pages that each round of a pre-copy wrote. The pod was frozen for the last.
	Rounds []uint64
}

// Inspect reads the description of the checkpoint in dir.
func Inspect(ctx context.Context, dir string) (*Info, error) {
	cp, err := format.Open(dir)
	if err != nil {
		return nil, err
	}
	defer cp.Close()
	info := &Info{Created: cp.Created, Frozen: cp.Frozen, Size: cp.Size(), Handler: cp.Handler, LeftOut: cp.LeftOut}
	for _, round := range cp.Rounds {
		info.Rounds = append(info.Rounds, round.Pages)
	}
	if info.Pod, err = format.ReadJSON[cri.PodSandboxConfig](ctx, cp, format.PodConfigFile); err != nil {
		return nil, err
	}
	for i := range cp.Containers {
		config, err := format.ReadJSON[cri.ContainerConfig](ctx, cp, format.ContainerPath(i, format.CRIConfigFile))
		if err != nil {
			return nil, err
		}
		info.Containers = append(info.Containers, config)
	}
	return info, nil
}

func podName(config *cri.PodSandboxConfig) string {
	return config.GetMetadata().GetNamespace() + "/" + config.GetMetadata().GetName()
}

func (m *Manager) checkpoint(ctx context.Context, req *cri.CheckpointPodRequest, opts options) error {
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	return m.capturer.Save(ctx, req, capture.Options{CloseTCP: opts.closeTCP, MaxVolumeBytes: int64(opts.volumeLimit), PreCopy: opts.preCopy, Automatic: opts.automatic, Keys: opts.keys, OnFrozen: opts.onFrozen})
}
