package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/internal/statefile"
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

func (m *Manager) checkpoint(ctx context.Context, req *cri.CheckpointPodRequest, opts options) error {
	defer procs.Widen()()
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	src, err := m.inspectSource(ctx, req)
	if err != nil {
		return interrupted(ctx, err)
	}
	if err := m.save(ctx, src, req.GetOutputPath(), opts); err != nil {
		return fmt.Errorf("checkpoint pod %q: %w", podName(src.pod.Config), interrupted(ctx, err))
	}
	return nil
}

// save gathers the rights that a checkpoint needs: the pod, the directory and a slot.
func (m *Manager) save(ctx context.Context, src *source, output string, opts options) error {
	claim, err := m.gate.Claim(src.pod.Status.GetId(), src.allIDs)
	if err != nil {
		return err
	}
	defer claim.Release()
	if err := m.awaitReady(ctx, src, opts); err != nil {
		return err
	}
	dir, err := lockOutput(output)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := timed("queue", func() error { return m.checkpoints.Acquire(ctx, 1) }); err != nil {
		return err
	}
	defer m.checkpoints.Release(1)
	if err := m.checkRoom(src, output, opts); err != nil {
		return err
	}
	return m.saveOrUndo(ctx, src, claim, output, opts)
}

func (m *Manager) awaitReady(ctx context.Context, src *source, opts options) error {
	if opts.preCopy {
		if err := src.criu.CheckPreDump(ctx); err != nil {
			return err
		}
	}
	for _, id := range src.selectedIDs() {
		if err := m.AwaitMemory(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) saveOrUndo(ctx context.Context, src *source, claim *gate.Claim, output string, opts options) error {
	c := &capture{source: src, claim: claim, options: opts, intent: m.newCheckpointIntent(rand.Text(), src, output)}
	if err := checkpointJournal.Write(c.intent.path, *c.intent); err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	err := fault.Contain(func() error { return c.run(ctx) })()
	if err == nil {
		// Were the entry to outlive a power cut, the next start would discard the checkpoint.
		err = c.intent.forget()
	}
	if err != nil {
		if undoErr := c.intent.undo(); undoErr != nil {
			slog.Error("could not undo a failed checkpoint; the next start tries again", "pod", podName(src.pod.Config), "error", undoErr)
		}
		return err
	}
	checkpointBytes.Observe(float64(c.manifest.Size()))
	slog.Info("checkpointed pod", "pod", podName(src.pod.Config), "output", output, "bytes", c.manifest.Size(),
		"frozen", c.manifest.Frozen.Round(time.Millisecond), "leftOut", src.leftOut)
	return nil
}

// lockOutput keeps two checkpoints out of one directory.
func lockOutput(path string) (*os.File, error) {
	dir, err := statefile.TryLock(path)
	if errors.Is(err, statefile.ErrLocked) {
		return nil, fault.New(codes.Aborted, "another checkpoint is being written to %s; choose another directory", path)
	} else if err != nil {
		return nil, invalid("the output directory must exist: %w", err)
	}
	names, err := dir.Readdirnames(1)
	switch {
	case errors.Is(err, io.EOF):
		return dir, nil
	case errors.Is(err, unix.ENOTDIR):
		err = invalid("the output path %s is not a directory", path)
	case err == nil:
		err = fault.New(codes.FailedPrecondition, "the output directory %s must be empty, and holds %q", path, names[0])
	}
	_ = dir.Close()
	return nil, err
}

func podName(config *cri.PodSandboxConfig) string {
	return config.GetMetadata().GetNamespace() + "/" + config.GetMetadata().GetName()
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
