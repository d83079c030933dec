package capture

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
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

// stagedImages is where a round of the i-th container goes. It lies in the
// output directory because that is the disk that has room.
func (c *capture) stagedImages(i, round int) string {
	return c.path(filepath.Join(format.StagingDir, strconv.Itoa(i), strconv.Itoa(round)))
}

// copyInRounds copies memory while the pod runs, for as long as each round halves what is left.
func (c *capture) copyInRounds(ctx context.Context) error {
	for previous := uint64(1 << 63); len(c.manifest.Rounds) < maxRounds; {
		start, pauses := time.Now(), make([]time.Duration, len(c.containers))
		var steps []parallel.Task
		for i, ctr := range c.containers {
			steps = append(steps, func(ctx context.Context) (err error) {
				pauses[i], err = preDump(ctx, ctr, c.job(i))
				return fault.InContainer(ctr.Name(), err)
			})
		}
		if err := parallel.Run(ctx, goruntime.GOMAXPROCS(0), steps); err != nil {
			return err
		}
		pages, err := c.noteRound(time.Since(start), slices.Max(pauses))
		if err != nil || pages < fewPages || pages > previous/2 {
			return err
		}
		previous = pages
	}
	return nil
}

// preDump freezes the container, to shield its sleepers, until CRIU has taken hold
// of its pages. It returns how long that took.
func preDump(ctx context.Context, ctr *sourceContainer, job runtime.Job) (time.Duration, error) {
	start := time.Now()
	if err := ctr.freeze(); err != nil {
		return 0, err
	}
	job.PreDump = true
	done := make(chan error, 1)
	go func() { done <- fault.Contain(func() error { return ctr.dump(ctx, job) })() }()
	for len(done) == 0 && !writesPages(job.Images) {
		time.Sleep(2 * time.Millisecond)
	}
	thawErr, paused := ctr.cgroup.Thaw(), time.Since(start)
	return paused, cmp.Or(<-done, thawErr)
}

// writesPages looks for a process's page map, which CRIU creates once it has let
// go. Those of shared memory come before that.
func writesPages(dir string) bool {
	found, _ := fs.Glob(os.DirFS(dir), "pagemap-[0-9]*.img")
	return len(found) > 0
}

func (c *capture) noteRound(took, frozen time.Duration) (pages uint64, err error) {
	for i := range c.containers {
		written, err := images.PagesWritten(c.job(i).WorkDir)
		if err != nil {
			return 0, fmt.Errorf("read CRIU's statistics: %w", err)
		}
		pages += written
	}
	c.manifest.Rounds = append(c.manifest.Rounds, format.Round{Pages: pages, Duration: took, Frozen: frozen})
	return pages, nil
}

// mergeRounds makes the checkpoint like any other. The pod runs again by now.
func (c *capture) mergeRounds(ctx context.Context) error {
	if _, err := c.noteRound(c.manifest.Frozen, c.manifest.Frozen); err != nil {
		return err
	}
	for i, ctr := range c.containers {
		var chain []string
		for round := range slices.Backward(c.manifest.Rounds) {
			chain = append(chain, c.stagedImages(i, round))
		}
		if err := images.Flatten(ctx, c.images(i), chain); err != nil {
			return fault.InContainer(ctr.Name(), saveError("its memory", err))
		}
	}
	return os.RemoveAll(c.path(format.StagingDir))
}
