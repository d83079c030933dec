package prepare

import (
	"context"
	"path"
	"path/filepath"
	goruntime "runtime"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/workingset"
)

// minParallelBytes is the size of pages from which loading on several cores is worth a page server's start.
const minParallelBytes = 128 << 20

// planPages settles how the memory arrives. CRIU itself loads it on one core, so a page server takes a large eager restore too.
func (p *Preparation) planPages(ctx context.Context, t *target) error {
	var size int64
	for _, image := range p.checkpoint.Images(t.index) {
		if image.IsLargePages() {
			size += image.Size
		}
	}
	t.plan.Lazy = p.options.Lazy
	t.plan.CheckpointDir = p.dir
	if p.options.Lazy {
		t.plan.WorkingSetDir = p.workingSetDir(t.index)
		return p.chooseLazyPages(ctx, t)
	}
	if size < minParallelBytes || goruntime.NumCPU() == 1 || !p.canServePages(ctx, t) {
		return nil
	}
	t.plan.Lazy = true
	t.plan.AwaitsMemory = true
	return p.chooseLazyPages(ctx, t)
}

// canServePages is false without userfaultfd, and for images in which only CRIU can tell where the pages are.
func (p *Preparation) canServePages(ctx context.Context, t *target) bool {
	_, err := t.images.LazyRuns()
	return err == nil && p.options.CRIU.CheckLazy(ctx) == nil
}

func (p *Preparation) chooseLazyPages(ctx context.Context, t *target) error {
	if err := t.images.ChooseLazyPages(); err != nil {
		return unusable(err)
	}
	if err := t.keepRepairedPagesEager(); err != nil {
		return unusable(err)
	}
	return p.awaitEagerPages(ctx, t)
}

// workingSetDir is empty if the restore uses none.
func (p *Preparation) workingSetDir(container int) string {
	if !p.options.UsesWorkingSet || !p.options.Lazy {
		return ""
	}
	return filepath.Join(p.dir, format.ContainerPath(container, ""))
}

// beginReading has the disk work while containerd and CRIU do. It outlasts the preparation, by one read of the files at most.
func (p *Preparation) beginReading(container int) {
	var files []format.Verified
	for _, image := range p.checkpoint.Images(container) {
		if image.IsLargePages() && !p.isArriving(image) {
			files = append(files, p.verified[image.Path])
		}
	}
	dir := p.workingSetDir(container)
	go func() {
		var first workingset.Set
		if dir != "" {
			first = workingset.Read(dir)
		}
		for _, file := range files {
			file.ReadAhead(format.Merge(first[path.Base(file.Name)]))
		}
	}()
}
