// Package checkpoint saves pods and restores them.
//
// The daemon's Manager takes checkpoints and prepares restores. The restore itself
// happens when containerd starts a container, in a process of its own: see Wrap.
package checkpoint

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// maxParallelRestores bounds the RestorePod calls that read checkpoints at once.
const maxParallelRestores = 16

// Directories within the state directory.
const (
	journalDir  = "journal"
	workDir     = "work"
	restoresDir = "restores"
	lazyDir     = "lazy"
)

// Manager serves CheckpointPod and RestorePod for one node.
type Manager struct {
	client      *runtime.Client
	stateDir    string
	limits      Limits
	store       *store.Store
	gate        gate.Gate
	checkpoints *semaphore.Weighted
	restores    *semaphore.Weighted

	// Roll-backs that wait for containerd outlive their calls, and end with life.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
}

// NewManager returns a manager, after undoing whatever an earlier one left half done in stateDir.
// The caller must make sure that no other manager uses that directory.
func NewManager(client *runtime.Client, stateDir string, limits Limits) (*Manager, error) {
	for _, name := range []string{journalDir, workDir, restoresDir} {
		if err := os.MkdirAll(filepath.Join(stateDir, name), 0o700); err != nil {
			return nil, fmt.Errorf("create the state directory: %w", err)
		}
	}
	m := &Manager{
		client:      client,
		stateDir:    stateDir,
		limits:      limits,
		store:       store.New(stateDir, limits.Store),
		checkpoints: semaphore.NewWeighted(int64(limits.Parallel)),
		restores:    semaphore.NewWeighted(maxParallelRestores),
	}
	m.life, m.end = context.WithCancel(context.Background())
	m.recover()
	m.background.Go(m.keepTidy)
	return m, nil
}

// Store returns the node's named checkpoints.
func (m *Manager) Store() *store.Store { return m.store }

// keepTidy looks often, so that the store gives way before kubelet evicts pods.
func (m *Manager) keepTidy() {
	for {
		if err := fault.Contain(m.store.Tidy)(); err != nil {
			slog.Warn("could not evict from the store of checkpoints", "error", err)
		}
		select {
		case <-m.life.Done():
			return
		case <-time.After(30 * time.Second):
		}
	}
}

// Close ends background work. The journal keeps it for the next start.
func (m *Manager) Close() {
	m.end()
	m.background.Wait()
}

// Enter is for a call that must not act on a frozen pod or container, given its
// ID or ID prefix. It waits for the thaw, and delays any freeze until leave is called.
func (m *Manager) Enter(ctx context.Context, id string) (leave func(), err error) {
	ctx, cancel := beforeDeadline(ctx)
	defer cancel()
	leave, err = m.gate.Enter(ctx, id)
	if err != nil {
		// kubelet counts a timeout against an exec probe, and ignores other errors.
		return nil, fault.New(codes.Unavailable, "the pod is frozen for a checkpoint; try again")
	}
	return leave, nil
}

// EnterDump is Enter for CheckpointContainer, which is refused instead of delayed.
func (m *Manager) EnterDump(id string) (leave func(), err error) { return m.gate.EnterDump(id) }

// beforeDeadline ends a context somewhat early. The caller stops waiting at its
// deadline, and by then the pod must run again and the clean-up be done.
func beforeDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	const maxReserve = 3 * time.Second
	return context.WithDeadlineCause(ctx, deadline.Add(-min(time.Until(deadline)/5, maxReserve)),
		fault.New(codes.DeadlineExceeded, "the call's deadline is too close to finish; allow more time"))
}

// interrupted prefers the reason that ctx ended to the error that this led to.
func interrupted(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func inContainer(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("container %q: %w", name, err)
}
