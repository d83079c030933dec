package wrapper

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/runtime"
)

// The wrapper starts itself again with these in the place of a runc command.
const (
	supervisorCommand = "lazy-supervisor"
	pageServerCommand = "lazy-page-server"
)

func (r *revival) startLoader(context.Context) (err error) {
	if !r.container.Lazy {
		return nil
	}
	// CRIU writes the eager pages before it hands the memory over, and a huge page
	// would then cover lazy neighbours with zeros. CRIU puts the saved setting back.
	if err := setHugePages(false); err != nil {
		return err
	}
	r.loader, err = plan.LoadingDir(r.call.StateDir, r.call.ID).Start(r.call.Self(supervisorCommand), r.call.Self(pageServerCommand), r.records.Work(r.call.ID))
	return err
}

func servePages(call *runtime.Call) error {
	r, _ := plan.Find(call.StateDir, call.ID)
	record, readErr := plan.ContainerFile.Read(r.Container(call.ID))
	return plan.LoadingDir(call.StateDir, call.ID).Serve(func(pid uint32) ([]images.Run, io.ReaderAt, error) {
		if readErr != nil {
			return nil, nil, readErr
		}
		runs, name, err := images.LazyPages(r.Images(call.ID), pid)
		if err != nil {
			return nil, nil, err
		}
		for _, verified := range record.Bulk {
			if path.Base(verified.Name) == name {
				pages, err := verified.Reader()
				return runs, pages, err
			}
		}
		pages, err := os.Open(filepath.Join(r.Images(call.ID), name))
		return runs, pages, err
	})
}
