package checkpoint

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/memory"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// The wrapper starts itself again with these in the place of a runc command.
const (
	supervisorCommand = "lazy-supervisor"
	pageServerCommand = "lazy-page-server"
)

func loadingDir(stateDir, containerID string) memory.Dir {
	return memory.Dir(filepath.Join(stateDir, lazyDir, containerID))
}

func (r *revival) startLoader(context.Context) (err error) {
	if !r.container.Lazy {
		return nil
	}
	// CRIU writes the eager pages before it hands the memory over, and a huge page
	// would then cover lazy neighbours with zeros. CRIU puts the saved setting back.
	if err := setHugePages(false); err != nil {
		return err
	}
	r.loader, err = loadingDir(r.call.StateDir, r.call.ID).Start(r.call.Self(supervisorCommand), r.call.Self(pageServerCommand), r.records.work(r.call.ID))
	return err
}

func servePages(call *runtime.Call) error {
	r, _ := findRecords(call.StateDir, call.ID)
	record, readErr := containerRecordFile.Read(r.container(call.ID))
	return loadingDir(call.StateDir, call.ID).Serve(func(pid uint32) ([]images.Run, io.ReaderAt, error) {
		if readErr != nil {
			return nil, nil, readErr
		}
		runs, name, err := images.LazyPages(r.images(call.ID), pid)
		if err != nil {
			return nil, nil, err
		}
		for _, verified := range record.Bulk {
			if path.Base(verified.Name) == name {
				pages, err := verified.Reader()
				return runs, pages, err
			}
		}
		pages, err := os.Open(filepath.Join(r.images(call.ID), name))
		return runs, pages, err
	})
}

func (m *Manager) lazyContainers() (ids []string) {
	entries, _ := os.ReadDir(filepath.Join(m.stateDir, lazyDir))
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// AwaitMemory waits until the container with an ID or ID prefix has all its
// memory. CRIU would take the pages that are still owed for untouched ones.
func (m *Manager) AwaitMemory(ctx context.Context, prefix string) error {
	for _, id := range m.lazyContainers() {
		if prefix != "" && strings.HasPrefix(id, prefix) {
			if err := loadingDir(m.stateDir, id).Wait(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// ExplainExit gives the reason if a container was killed for want of its memory.
func (m *Manager) ExplainExit(status *cri.ContainerStatus) {
	if status.GetExitCode() != 128+int32(unix.SIGKILL) || status.GetReason() != "Error" {
		return
	}
	if reason := loadingDir(m.stateDir, status.GetId()).Failure(); reason != "" {
		status.Reason, status.Message = "LazyRestoreFailed", "cri-shim killed the container before all its memory was loaded: "+reason
	}
}

// ForgetRemoved drops what is kept about containers that containerd no longer has.
func (m *Manager) ForgetRemoved(ctx context.Context) {
	for _, id := range m.lazyContainers() {
		if _, err := m.client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id}); fault.Code(err) == codes.NotFound {
			_ = os.RemoveAll(string(loadingDir(m.stateDir, id))) // What stays is tried again.
		}
	}
}
