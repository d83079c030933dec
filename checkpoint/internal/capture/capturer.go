// Package capture takes checkpoints.
package capture

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

const journalDir, workDir = "journal", "work"

// Options say how to take one checkpoint.
type Options struct {
	CloseTCP, PreCopy, Automatic bool
	MaxVolumeBytes               int64
	Keys                         map[string]format.Key
	OnFrozen                     func() error
}

// Capturer takes a node's checkpoints.
type Capturer struct {
	Client       *runtime.Client
	StateDir     string
	Store        *store.Store
	Gate         *gate.Gate
	Slots        *semaphore.Weighted
	Requirements func(context.Context, string) (string, runtime.CRIU, error)
	AwaitMemory  func(context.Context, string) error
}

// Save takes a checkpoint.
func (m *Capturer) Save(ctx context.Context, req *cri.CheckpointPodRequest, opts Options) error {
	defer procs.Widen()()
	src, err := m.inspectSource(ctx, req)
	if err != nil {
		return fault.Interrupted(ctx, err)
	}
	if err := m.save(ctx, src, req.GetOutputPath(), opts); err != nil {
		return fmt.Errorf("checkpoint pod %q: %w", podName(src.pod.Config), fault.Interrupted(ctx, err))
	}
	return nil
}

// save gathers the rights that a checkpoint needs: the pod, the directory and a slot.
func (m *Capturer) save(ctx context.Context, src *source, output string, opts Options) error {
	claim, err := m.Gate.Claim(src.pod.Status.GetId(), src.allIDs)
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
	if err := timed("queue", func() error { return m.Slots.Acquire(ctx, 1) }); err != nil {
		return err
	}
	defer m.Slots.Release(1)
	if err := m.checkRoom(src, output, opts); err != nil {
		return err
	}
	return m.saveOrUndo(ctx, src, claim, output, opts)
}

func (m *Capturer) awaitReady(ctx context.Context, src *source, opts Options) error {
	if opts.PreCopy {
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

func (m *Capturer) saveOrUndo(ctx context.Context, src *source, claim *gate.Claim, output string, opts Options) error {
	c := &capture{source: src, claim: claim, Options: opts, intent: m.newCheckpointIntent(rand.Text(), src, output)}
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
		return nil, fault.Invalid("the output directory must exist: %w", err)
	}
	names, err := dir.Readdirnames(1)
	switch {
	case errors.Is(err, io.EOF):
		return dir, nil
	case errors.Is(err, unix.ENOTDIR):
		err = fault.Invalid("the output path %s is not a directory", path)
	case err == nil:
		err = fault.New(codes.FailedPrecondition, "the output directory %s must be empty, and holds %q", path, names[0])
	}
	_ = dir.Close()
	return nil, err
}

func podName(config *cri.PodSandboxConfig) string {
	return config.GetMetadata().GetNamespace() + "/" + config.GetMetadata().GetName()
}
