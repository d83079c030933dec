package capture

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/parallel"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	maxRounds = 6
	// fewPages take less time to write than CRIU takes to start.
	fewPages = 2048
)

// roundDir is where a round of the i-th container goes. It lies in the output
// directory because that is the disk that has room.
func (c *capture) roundDir(i, round int) string {
	return c.path(filepath.Join(format.StagingDir, strconv.Itoa(i), strconv.Itoa(round)))
}

// preCopy copies memory while the pod runs, for as long as each round halves what is left.
func (c *capture) preCopy(ctx context.Context) error {
	if !c.options.PreCopy {
		return nil
	}
	defer observePhase("pre-copy", time.Now())
	previous := uint64(math.MaxUint64)
	for range maxRounds {
		pages, err := c.copyRound(ctx)
		if err != nil {
			return err
		}
		if err := c.letReceiverCatchUp(ctx); err != nil {
			return err
		}
		if pages < fewPages || pages > previous/2 {
			break
		}
		previous = pages
	}
	return nil
}

func (c *capture) copyRound(ctx context.Context) (pages uint64, _ error) {
	start := time.Now()
	pauses := make([]time.Duration, len(c.source.containers))
	var tasks []parallel.Task
	for i, ctr := range c.source.containers {
		tasks = append(tasks, func(ctx context.Context) (err error) {
			pauses[i], err = ctr.preDump(ctx, c.job(i))
			return fault.InContainer(ctr.name(), err)
		})
	}
	if err := parallel.Run(ctx, goruntime.NumCPU(), tasks); err != nil {
		return 0, err
	}
	return c.recordRound(time.Since(start), slices.Max(pauses))
}

// preDump keeps the container frozen, so that its sleeps are not cut short, until
// CRIU has taken hold of its pages. It returns how long that took.
func (c *container) preDump(ctx context.Context, job runtime.Job) (time.Duration, error) {
	start := time.Now()
	if err := c.freeze(); err != nil {
		return 0, err
	}
	job.PreDump = true
	done := make(chan error, 1)
	go func() { done <- fault.Contain(func() error { return c.dump(ctx, job) })() }()
	for len(done) == 0 && !isWritingPages(job.Images) {
		time.Sleep(2 * time.Millisecond)
	}
	thawErr := c.thaw()
	paused := time.Since(start)
	return paused, cmp.Or(<-done, thawErr)
}

// isWritingPages looks for a process's page map, which CRIU creates once it has let
// go of the process. The page maps of shared memory come before that.
func isWritingPages(dir string) bool {
	found, _ := fs.Glob(os.DirFS(dir), "pagemap-[0-9]*.img")
	return len(found) > 0
}

func (c *capture) recordRound(took, frozen time.Duration) (pages uint64, _ error) {
	for i := range c.source.containers {
		written, err := images.PagesWritten(c.job(i).WorkDir)
		if err != nil {
			return 0, fmt.Errorf("read CRIU's statistics: %w", err)
		}
		pages += written
	}
	c.manifest.Rounds = append(c.manifest.Rounds, format.Round{Pages: pages, Duration: took, Frozen: frozen})
	return pages, nil
}

// mergeRounds makes a pre-copied checkpoint like any other.
func (c *capture) mergeRounds(ctx context.Context) error {
	if !c.options.PreCopy {
		return nil
	}
	if _, err := c.recordRound(c.manifest.Frozen, c.manifest.Frozen); err != nil {
		return err
	}
	for i, ctr := range c.source.containers {
		var newestFirst []string
		for round := range slices.Backward(c.manifest.Rounds) {
			newestFirst = append(newestFirst, c.roundDir(i, round))
		}
		if err := images.MergeRounds(ctx, c.imagesDir(i), newestFirst); err != nil {
			return fault.InContainer(ctr.name(), saveError("its memory", err))
		}
	}
	return os.RemoveAll(c.path(format.StagingDir))
}
