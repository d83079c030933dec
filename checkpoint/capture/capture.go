package capture

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	// drainTimeout is how long a checkpoint waits for an exec probe or a stop that is under way.
	drainTimeout = 10 * time.Second
	// holdMargin keeps connections held past the deadline, while CRIU is being stopped.
	holdMargin = 30 * time.Second
)

// capture is one checkpoint being taken.
type capture struct {
	source   *source
	options  Options
	claim    *gate.Claim
	entry    *entry
	store    *store.Store
	manifest format.Manifest

	beginHooks BeginHooks
	// hooks is nil unless the pod has some, and they have begun.
	hooks Hooks

	// stopSilenceTimer is from Options.onSilence.
	stopSilenceTimer func() bool

	examiner Examiner
	// The next two are noted at the freeze, unless the pod moves. endObserving has the first processes of containers.
	seen         Observation
	endObserving []int
}

// run takes the checkpoint. If it fails, undoing its journal entry undoes every step.
func (c *capture) run(ctx context.Context) error {
	defer c.closeNotes()
	steps := []func(context.Context) error{
		// The pod runs.
		c.makeDirectories,
		c.loadThreadReader,
		c.beginHandover,
		c.runBeforeCapture,
		c.nameWatches,
		c.awaitQuiet,
		c.drainCalls,
		c.preCopy,
		c.freezeWhenSavable,

		// The pod is frozen.
		c.noteInputs,
		c.checkNoClientWasServed,
		c.reserveForFrozenPod,
		c.noteRepairs,
		c.noteRestrictions,
		c.holdConnections,
		c.saveProcessesAndFiles,
		c.noteTimeLeft,
		c.noteCallers,
	}
	switch {
	case c.options.receiver != nil:
		// A pod that moves stays frozen, so that a failure can still let it go on.
		steps = append(steps, c.mergeRounds, c.noteHeldFiles, c.describe, c.complete, c.finishHandover, c.kill, c.thaw)
	case c.options.isOwnState:
		steps = append(steps, c.thaw, c.runAfterRestore, c.endSilence, c.mergeRounds, c.flushUnsavedVolumes, c.describe, c.complete)
	default:
		// The pod runs again while the checkpoint is finished.
		steps = append(steps, c.thaw, c.runAfterRestore, c.mergeRounds, c.describeInitFiles, c.describe, c.searchSavedFiles, c.examine, c.complete)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *capture) path(name string) string { return filepath.Join(c.entry.Output, name) }

func (c *capture) imagesDir(i int) string { return c.path(format.ContainerPath(i, format.ImagesDir)) }

func (c *capture) makeDirectories(context.Context) error {
	for i := range c.source.containers {
		if err := os.MkdirAll(c.imagesDir(i), 0o700); err != nil {
			return err
		}
	}
	return os.Mkdir(c.path(format.VolumesDir), 0o700)
}

// drainCalls waits for the execs, stops and resizes under way, and makes new ones wait for the thaw.
func (c *capture) drainCalls(ctx context.Context) error {
	defer observePhase("drain", time.Now())
	if c.options.receiver != nil {
		return c.drainCallsForMove(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, drainTimeout,
		fault.New(codes.Aborted, "an exec, stop or resize in the pod did not end within %s; try again when it has", drainTimeout))
	defer cancel()
	return c.claim.BlockCalls(ctx, c.source.selectedIDs())
}

func (c *capture) holdConnections(ctx context.Context) error {
	if c.options.CloseTCP {
		return nil
	}
	connections, err := holdings.Connections(c.source.held())
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	return c.entry.Hold.Place(connections, min(time.Until(deadline), time.Hour)+holdMargin)
}

func (c *capture) thaw(context.Context) error {
	if err := c.entry.releasePod(); err != nil {
		return err
	}
	frozenCgroups.forget(c.entry.Cgroups...)
	c.manifest.Frozen = time.Since(c.manifest.Created)
	observePhase("frozen", c.manifest.Created)
	c.claim.UnblockCalls()
	return nil
}

// complete sums and syncs the files, and writes the manifest.
func (c *capture) complete(ctx context.Context) error {
	defer observePhase("seal", time.Now())
	if err := format.Complete(ctx, c.entry.Output, &c.manifest); err != nil {
		return err
	}
	// A sync cannot be interrupted. A caller that gave up during it expects an empty directory.
	return context.Cause(ctx)
}
