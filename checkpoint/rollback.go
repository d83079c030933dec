package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/capture"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// rollbackLimit bounds one attempt to remove a failed restore's pod.
	rollbackLimit = 30 * time.Second
	// lateArrival is how long after an unanswered call containerd may still finish it.
	lateArrival = 30 * time.Second
)

// The journal is not durable, as a restore should not wait for the disk: after
// a power cut its pod is dead like every other, and goes the same way.
var restoreJournal = statefile.Format[restoreIntent]{Version: 1}

// restoreIntent is written before a restore creates its pod, which carries the token.
type restoreIntent struct {
	Token string `json:"token"`
	Boot  string `json:"boot"`
}

func (m *Manager) restoreIntentPath(token string) string {
	return filepath.Join(m.stateDir, journalDir, "restore-"+token+".json")
}

// rollBack removes the pod of a failed restore. While containerd is away, or if
// it may still be creating the pod, the work goes on in the background.
func (m *Manager) rollBack(token string, unanswered bool) {
	err := m.removePods(token)
	if err == nil && !unanswered {
		_ = restoreJournal.Remove(m.restoreIntentPath(token)) // A leftover entry matches no pod.
		return
	}
	if err != nil {
		slog.Warn("could not remove the pod of a failed restore yet; trying on", "error", err)
	}
	m.background.Go(func() {
		for since := time.Now(); m.life.Err() == nil; {
			select {
			case <-m.life.Done():
			case <-time.After(500 * time.Millisecond):
				if m.removePods(token) == nil && time.Since(since) > lateArrival {
					_ = restoreJournal.Remove(m.restoreIntentPath(token))
					return
				}
			}
		}
	})
}

func (m *Manager) removePods(token string) error {
	// It must run to its end even as the daemon stops.
	ctx, cancel := context.WithTimeout(context.Background(), rollbackLimit)
	defer cancel()
	list, err := m.client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return err
	}
	for _, pod := range list.GetItems() {
		if !runtime.HasToken(pod, token) {
			continue
		}
		stopErr := m.client.EmptyPod(ctx, pod.GetId())
		if _, err := m.client.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: pod.GetId()}); err != nil {
			return fmt.Errorf("remove pod %s: %w", pod.GetId(), errors.Join(stopErr, err))
		}
		if err := os.RemoveAll(plan.For(m.stateDir, pod.GetId()).Path); err != nil {
			return err
		}
	}
	return nil
}

// isUnanswered reports whether containerd may have acted on a call that failed.
func isUnanswered(err error) bool {
	code := fault.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

func (m *Manager) recoverRestores() {
	for _, path := range capture.JournalEntries(m.stateDir, "restore") {
		intent, err := restoreJournal.Read(path)
		if err != nil || intent.Boot != statefile.BootID() {
			_ = restoreJournal.Remove(path)
			continue
		}
		slog.Warn("removing the pod of an interrupted restore")
		m.rollBack(intent.Token, true)
	}
}
