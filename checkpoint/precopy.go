package checkpoint

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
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
		start := time.Now()
		var steps []step
		for i, ctr := range c.containers {
			steps = append(steps, func(ctx context.Context) error { return inContainer(ctr.Name(), preDump(ctx, ctr, c.job(i))) })
		}
		if err := runAll(ctx, goruntime.GOMAXPROCS(0), steps); err != nil {
			return err
		}
		pages, err := c.noteRound(time.Since(start), false)
		if err != nil || pages < fewPages || pages > previous/2 {
			return err
		}
		previous = pages
	}
	return nil
}

// preDump freezes the container, to shield its sleepers, until CRIU has taken hold
// of its pages. CRIU creates the first file of pages only once it has let go.
func preDump(ctx context.Context, ctr *sourceContainer, job runtime.Job) error {
	if err := ctr.freeze(); err != nil {
		return err
	}
	job.PreDump = true
	done := make(chan error, 1)
	go func() { done <- fault.Contain(func() error { return ctr.dump(ctx, job) })() }()
	for len(done) == 0 && !writesPages(job.Images) {
		time.Sleep(2 * time.Millisecond)
	}
	thawErr := ctr.cgroup.Thaw()
	if err := <-done; err != nil {
		return err
	}
	return thawErr
}

func writesPages(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "pages-1.img"))
	return err == nil
}

func (c *capture) noteRound(took time.Duration, frozen bool) (pages uint64, err error) {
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
	if _, err := c.noteRound(c.manifest.Frozen, true); err != nil {
		return err
	}
	for i, ctr := range c.containers {
		var chain []string
		for round := range slices.Backward(c.manifest.Rounds) {
			chain = append(chain, c.stagedImages(i, round))
		}
		if err := images.Flatten(ctx, c.images(i), chain); err != nil {
			return inContainer(ctr.Name(), saveError("its memory", err))
		}
	}
	return os.RemoveAll(c.path(format.StagingDir))
}
