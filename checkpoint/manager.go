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

	"github.com/cri-shim/cri-shim/checkpoint/internal/capture"
	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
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
	client   *runtime.Client
	stateDir string
	limits   Limits
	store    *store.Store
	gate     gate.Gate
	capturer *capture.Capturer
	restores *semaphore.Weighted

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
		client:   client,
		stateDir: stateDir,
		limits:   limits,
		store:    store.New(stateDir, limits.Store),
		restores: semaphore.NewWeighted(maxParallelRestores),
	}
	m.capturer = &capture.Capturer{
		Client: client, StateDir: stateDir, Store: m.store, Gate: &m.gate, Slots: semaphore.NewWeighted(int64(limits.Parallel)),
		Requirements: m.requirements, AwaitMemory: m.AwaitMemory,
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

// requirements returns the twin of a handler and the CRIU to use with it.
func (m *Manager) requirements(ctx context.Context, handler string) (string, runtime.CRIU, error) {
	criu, err := runtime.FindCRIU(ctx)
	if err != nil {
		return "", criu, err
	}
	handlers, err := m.client.Handlers(ctx)
	if err != nil {
		return "", runtime.CRIU{}, err
	}
	twin, err := handlers.Twin(handler, runtime.Variant{}, m.stateDir)
	return twin, criu, err
}

// recover never stops the daemon from starting: the node needs its CRI more.
func (m *Manager) recover() {
	if err := Recover(m.stateDir); err != nil {
		slog.Error("could not undo an interrupted checkpoint; the next start tries again", "error", err)
	}
	m.recoverRestores()
	plan.DropStale(m.stateDir)
}

// Recover undoes the checkpoints that a cri-shim left unfinished in stateDir.
// It needs no containerd. The caller must make sure that no manager uses the directory.
func Recover(stateDir string) error { return capture.Recover(stateDir) }
