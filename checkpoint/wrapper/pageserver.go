package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/memory"
	"github.com/cri-shim/cri-shim/checkpoint/internal/partial"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// The wrapper starts itself again with these in the place of a runc command.
const (
	supervisorCommand = "lazy-supervisor"
	pageServerCommand = "lazy-page-server"
)

func (r *restore) startPageServer(context.Context) (err error) {
	if !r.containerPlan.Lazy {
		return nil
	}
	if err := r.recordUndo(podstate.UndoStep{Kind: podstate.StopPageServer}); err != nil {
		return err
	}
	// CRIU writes the eager pages before it hands the memory over, and a huge page
	// would then cover lazy neighbours with zeros. CRIU puts the saved setting back.
	if err := forbidHugePages(); err != nil {
		return err
	}
	loading := plan.LoadingDir(r.call.StateDir, r.call.ID)
	r.loader, err = loading.Start(r.call.Self(supervisorCommand), r.call.Self(pageServerCommand), r.plans.WorkDir(r.call.ID))
	return err
}

// armPageServer tells the page server which processes to kill if it fails.
func (r *restore) armPageServer(context.Context) error {
	if r.loader == nil {
		return nil
	}
	cgroup, err := runtime.FindCgroup(r.call.ID, r.pid)
	if err != nil {
		return err
	}
	return r.loader.KillOnFailure(cgroup)
}

// awaitMemory ends an eager restore that has a page server.
func (r *restore) awaitMemory(ctx context.Context) error {
	if !r.containerPlan.AwaitsMemory {
		return nil
	}
	loading := plan.LoadingDir(r.call.StateDir, r.call.ID)
	if err := loading.Wait(ctx); err != nil {
		return fmt.Errorf("load its memory: %s", cmp.Or(loading.Failure(), "the page server has died"))
	}
	cgroup, err := runtime.FindCgroup(r.call.ID, r.pid)
	if err != nil {
		return err
	}
	return memory.WriteLeftPages(leftPagesPath(r.plans, r.call.ID), cgroup, func(name string) (*memory.File, error) {
		return openPages(r.containerPlan, r.plans.ImagesDir(r.call.ID), name)
	})
}

func leftPagesPath(plans plan.Dir, id string) string {
	return filepath.Join(plans.WorkDir(id), "left-pages.json")
}

// forbidHugePages applies to this process and its children.
func forbidHugePages() error { return unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) }

// allowHugePages undoes forbidHugePages.
func (r *restore) allowHugePages() error {
	if !r.containerPlan.Lazy {
		return nil
	}
	return unix.Prctl(unix.PR_SET_THP_DISABLE, 0, 0, 0, 0)
}

// servePages is the page server's process.
func servePages(call *runtime.Call) error {
	plans, _ := plan.Find(call.StateDir, call.ID)
	containerPlan, readErr := plans.ReadContainer(call.ID)
	imagesDir := plans.ImagesDir(call.ID)
	policy := memory.HugePagePolicy()
	source := memory.Source{WorkingSetDir: containerPlan.WorkingSetDir}
	if containerPlan.AwaitsMemory {
		source.LeftPath = leftPagesPath(plans, call.ID)
	}
	source.Pages = func(pid uint32) (pages memory.Pages, _ error) {
		if readErr != nil {
			return pages, readErr
		}
		runs, name, err := images.LazyPages(imagesDir, pid)
		if err != nil {
			return pages, err
		}
		huge, hugeErr := images.HugeRanges(imagesDir, pid, runs, policy)
		file, fileErr := openPages(containerPlan, imagesDir, name)
		return memory.Pages{Runs: runs, Huge: huge, File: file}, errors.Join(hugeErr, fileErr)
	}
	return plan.LoadingDir(call.StateDir, call.ID).Serve(source)
}

// openPages finds a file of pages in the checkpoint, or else among the copies.
func openPages(containerPlan plan.Container, imagesDir, name string) (file *memory.File, err error) {
	file = &memory.File{Name: name}
	for _, verified := range containerPlan.Bulk {
		if path.Base(verified.Name) == name {
			file.ReaderAt, err = verified.Reader()
			return file, err
		}
	}
	for _, arriving := range containerPlan.Arriving {
		if path.Base(arriving) == name {
			file.Arriving, err = partial.Open(containerPlan.CheckpointDir, arriving)
			file.ReaderAt = file.Arriving
			return file, err
		}
	}
	file.ReaderAt, err = os.Open(filepath.Join(imagesDir, name))
	return file, err
}
