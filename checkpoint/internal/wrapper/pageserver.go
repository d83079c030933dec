package wrapper

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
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
	return plan.LoadingDir(call.StateDir, call.ID).Serve(func(pid uint32) ([]images.Run, io.ReaderAt, error) {
		if readErr != nil {
			return nil, nil, readErr
		}
		runs, name, err := images.LazyPages(plans.ImagesDir(call.ID), pid)
		if err != nil {
			return nil, nil, err
		}
		for _, verified := range containerPlan.Bulk {
			if path.Base(verified.Name) == name {
				pages, err := verified.Reader()
				return runs, pages, err
			}
		}
		pages, err := os.Open(filepath.Join(plans.ImagesDir(call.ID), name))
		return runs, pages, err
	})
}
