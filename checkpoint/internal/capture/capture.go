package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/criulog"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/parallel"
	"github.com/cri-shim/cri-shim/checkpoint/internal/sleepers"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// drainLimit is how long a checkpoint waits for an exec probe or a stop that is under way.
	drainLimit = 10 * time.Second
	// holdMargin keeps connections held past the deadline, while CRIU is being stopped.
	holdMargin = 30 * time.Second
)

// capture is one checkpoint being taken. If run fails, its intent must be undone.
type capture struct {
	*source
	Options
	claim    *gate.Claim
	intent   *checkpointIntent
	manifest format.Manifest
}

func (c *capture) path(name string) string { return filepath.Join(c.intent.Output, name) }

func (c *capture) images(i int) string { return c.path(format.ContainerPath(i, format.ImagesDir)) }

// job describes the next dump of the i-th container.
func (c *capture) job(i int) runtime.Job {
	job := runtime.Job{
		CRIU:    c.criu,
		Images:  c.images(i),
		WorkDir: filepath.Join(c.intent.WorkDir, strconv.Itoa(i)),
		Options: []string{"ghost-limit 1G"},
	}
	if c.CloseTCP {
		job.Options = append(job.Options, "tcp-close")
	}
	if round := len(c.manifest.Rounds); c.PreCopy {
		if job.Images = c.stagedImages(i, round); round > 0 {
			job.Parent = "../" + strconv.Itoa(round-1)
		}
	}
	return job
}

func (c *capture) run(ctx context.Context) error {
	for i := range c.containers {
		if err := os.MkdirAll(c.images(i), 0o700); err != nil {
			return err
		}
	}
	if err := os.Mkdir(c.path(format.VolumesDir), 0o700); err != nil {
		return err
	}
	if err := timed("drain", func() error { return c.drain(ctx) }); err != nil {
		return err
	}
	if err := c.saveState(ctx); err != nil {
		return err
	}
	if err := c.describe(); err != nil {
		return err
	}
	if err := timed("seal", func() error { return format.Complete(ctx, c.intent.Output, &c.manifest) }); err != nil {
		return err
	}
	// A sync cannot be interrupted. A caller that gave up during it expects an empty directory.
	return context.Cause(ctx)
}

func (c *capture) saveState(ctx context.Context) error {
	if c.PreCopy {
		if err := timed("pre-copy", func() error { return c.copyInRounds(ctx) }); err != nil {
			return err
		}
	}
	c.manifest.Created = time.Now()
	if err := c.whileFrozen(ctx); err != nil {
		return err
	}
	if err := c.intent.release(); err != nil {
		return err
	}
	c.manifest.Frozen = time.Since(c.manifest.Created)
	phaseSeconds.WithLabelValues("frozen").Observe(c.manifest.Frozen.Seconds())
	if c.claim.Open(); c.PreCopy {
		return c.mergeRounds(ctx)
	}
	return nil
}

func (c *capture) drain(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, drainLimit,
		fault.New(codes.Aborted, "an exec, stop or resize in the pod did not end within %s; try again when it has", drainLimit))
	defer cancel()
	return c.claim.Close(ctx, c.selectedIDs())
}

func (c *capture) whileFrozen(ctx context.Context) error {
	for _, ctr := range c.containers {
		if err := ctr.freeze(); err != nil {
			return fault.InContainer(ctr.Name(), err)
		}
	}
	if c.OnFrozen != nil {
		if err := c.OnFrozen(); err != nil {
			return err
		}
	}
	surveys, err := c.survey()
	if err != nil {
		return err
	}
	if !c.CloseTCP {
		connections, err := holdings.Connections(surveys)
		if err != nil {
			return err
		}
		deadline, _ := ctx.Deadline()
		if err := c.intent.Hold.Place(connections, min(time.Until(deadline), time.Hour)+holdMargin); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if len(c.containers) < goruntime.GOMAXPROCS(0) { // Otherwise it would take a core from CRIU.
		go format.WriteBehind(ctx, c.intent.Output)
	}
	// To save a relinked file CRIU makes a link beside it. The archives must not
	// catch those, and two containers might choose the same name.
	if slices.ContainsFunc(surveys, func(s *holdings.Holdings) bool { return len(s.Relinks) > 0 }) {
		return parallel.Run(ctx, 1, slices.Concat(c.archives(), c.dumps()))
	}
	return parallel.Run(ctx, goruntime.GOMAXPROCS(0)+1, slices.Concat(c.dumps(), c.archives()))
}

// survey refuses what would come back split in two, or would write to a volume that is not the pod's.
func (c *capture) survey() ([]*holdings.Holdings, error) {
	var surveys []*holdings.Holdings
	for _, ctr := range c.containers {
		s, err := ctr.survey()
		if err != nil {
			return nil, fault.InContainer(ctr.Name(), err)
		}
		for i, earlier := range surveys {
			if what := holdings.Shared(earlier, s); what != "" {
				return nil, fault.New(codes.FailedPrecondition, "containers %q and %q share %s, and CRIU restores containers one at a time; "+
					"close it in one of them, or share a plain file or a TCP connection instead", c.containers[i].Name(), ctr.Name(), what)
			}
		}
		surveys = append(surveys, s)
	}
	return surveys, nil
}

func (c *sourceContainer) survey() (*holdings.Holdings, error) {
	pids, err := c.pids()
	if err != nil {
		return nil, err
	}
	s, err := holdings.Read(c.Pid, pids)
	if err != nil {
		return nil, err
	}
	c.saved.Relinks = s.Relinks
	for _, name := range slices.Concat(slices.Collect(maps.Keys(s.Relinks)), slices.Collect(maps.Values(s.Nameless))) {
		m, _ := c.mounts.Locate(name)
		if _, scratch := c.owner.Scratch(m); mounts.IsBind(m) && !scratch {
			return nil, fault.New(codes.FailedPrecondition, "the deleted file %q is open on a volume that is not saved, and a restore would have to write there; "+
				"close it, or keep temporary files in an emptyDir", name)
		}
	}
	return s, nil
}

func (c *capture) dumps() (steps []parallel.Task) {
	for i, ctr := range c.containers {
		steps = append(steps, func(ctx context.Context) error { return fault.InContainer(ctr.Name(), ctr.dump(ctx, c.job(i))) })
	}
	return steps
}

func (c *sourceContainer) freeze() error {
	// A process may have been stopped while the checkpoint waited for its turn.
	if err := c.cgroup.CheckDumpable(); err != nil {
		return err
	}
	pids, err := c.pids()
	if err == nil {
		err = sleepers.Protect(pids, c.cgroup.Freeze)
	}
	if err != nil {
		return fmt.Errorf("freeze: %w", err)
	}
	return nil
}

func (c *sourceContainer) dump(ctx context.Context, job runtime.Job) error {
	if err := os.MkdirAll(job.Images, 0o700); err != nil {
		return err
	}
	err := c.runc.Dump(ctx, c.Status.GetId(), job, len(c.saved.Relinks) > 0)
	if err != nil && ctx.Err() == nil {
		return criulog.Explain(err, filepath.Join(job.WorkDir, "dump.log"))
	}
	return err
}

func (c *capture) archives() (steps []parallel.Task) {
	for i, ctr := range c.containers {
		steps = append(steps, func(ctx context.Context) error {
			err := layer.WriteRootfs(ctx, c.path(format.ContainerPath(i, format.LayerFile)), ctr.overlay, c.layerLimit(ctr))
			return fault.InContainer(ctr.Name(), saveError("its writable layer", err))
		})
	}
	for i, v := range c.volumes {
		steps = append(steps, func(ctx context.Context) error {
			return saveError(fmt.Sprintf("volume %q", v.saved.Name), layer.WriteVolume(ctx, c.path(format.VolumePath(i)), v.dir, c.MaxVolumeBytes))
		})
	}
	return steps
}

// layerLimit keeps a pod that asked for its own capture from outgrowing the room that was made for it.
func (c *capture) layerLimit(ctr *sourceContainer) int64 {
	const growth = 256 << 20
	if c.Automatic {
		return ctr.layerSize + growth
	}
	return math.MaxInt64
}

func saveError(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, io.EOF):
		return fault.New(codes.Aborted, "save %s: it changed while it was read (%w); select every container that writes to it", what, err)
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("save %s: %w; free some space or choose another directory", what, err)
	}
	return fmt.Errorf("save %s: %w", what, err)
}
