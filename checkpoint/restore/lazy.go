package restore

import (
	"context"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
)

// AwaitMemory waits until the container with an ID or ID prefix has all its
// memory. CRIU would take the pages that are still being loaded for untouched ones.
func (r *Restorer) AwaitMemory(ctx context.Context, prefix string) error {
	loading, _ := os.ReadDir(plan.LoadingRoot(r.stateDir)) // There is none before the first lazy restore.
	for _, entry := range loading {
		if prefix == "" || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if err := plan.LoadingDir(r.stateDir, entry.Name()).Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// ExplainExit gives the reason if a container was killed because its memory could not be loaded.
func (r *Restorer) ExplainExit(status *cri.ContainerStatus) {
	if status.GetExitCode() != 128+int32(unix.SIGKILL) || status.GetReason() != "Error" {
		return
	}
	if failure := plan.LoadingDir(r.stateDir, status.GetId()).Failure(); failure != "" {
		status.Reason = "LazyRestoreFailed"
		status.Message = "cri-shim killed the container before all its memory was loaded: " + failure
	}
}
