package checkpoint

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
)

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
			if err := plan.LoadingDir(m.stateDir, id).Wait(ctx); err != nil {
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
	if reason := plan.LoadingDir(m.stateDir, status.GetId()).Failure(); reason != "" {
		status.Reason, status.Message = "LazyRestoreFailed", "cri-shim killed the container before all its memory was loaded: "+reason
	}
}

// ForgetRemoved drops what is kept about containers that containerd no longer has.
func (m *Manager) ForgetRemoved(ctx context.Context) {
	for _, id := range m.lazyContainers() {
		if _, err := m.client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id}); fault.Code(err) == codes.NotFound {
			_ = os.RemoveAll(string(plan.LoadingDir(m.stateDir, id))) // What stays is tried again.
		}
	}
}
