// Package checkpoint saves pods and restores them. It is the front of the packages below it,
// which are split by the process that they run in:
//
//	capture      the daemon freezes and saves a pod
//	prepare      the daemon checks a checkpoint against a new pod, and writes plans
//	wrapper      containerd runs it in place of runc, and it restores from the plans: see Wrap
//	transaction  both keep each pod's state here, with the steps that undo a restore
package checkpoint

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/checkpoint/internal/gate"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/checkpoint/transaction"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// maxParallelRestores bounds the calls that read checkpoints at once.
	maxParallelRestores = 16
	// tidyInterval is short, so that the store gives way before kubelet evicts pods.
	tidyInterval = 30 * time.Second
)

// Manager serves CheckpointPod and RestorePod for one node.
type Manager struct {
	containerd   *runtime.Client
	stateDir     string
	limits       Limits
	store        *store.Store
	gate         gate.Gate
	capturer     *capture.Capturer
	transactions *transaction.Journal
	restoreSlots *semaphore.Weighted

	stop       context.CancelFunc
	background sync.WaitGroup
}

// NewManager returns a manager, after thawing the pods that an earlier one left frozen. It does not wait
// for containerd. The caller must make sure that no other manager uses the state directory.
func NewManager(client *runtime.Client, stateDir string, limits Limits) (*Manager, error) {
	journal, err := capture.OpenJournal(stateDir)
	if err != nil {
		return nil, fmt.Errorf("create the state directory: %w", err)
	}
	if err := journal.Recover(); err != nil {
		// The node needs its CRI more.
		slog.Error("could not undo an interrupted checkpoint", "error", err)
	}
	m := &Manager{
		containerd:   client,
		stateDir:     stateDir,
		limits:       limits,
		store:        store.New(stateDir, limits.Store),
		transactions: transaction.OpenJournal(stateDir, client),
		restoreSlots: semaphore.NewWeighted(maxParallelRestores),
	}
	m.capturer = capture.New(capture.Config{
		Containerd:  client,
		StateDir:    stateDir,
		Store:       m.store,
		Gate:        &m.gate,
		MaxParallel: limits.Parallel,
		CheckHandler: func(ctx context.Context, handler string) (runtime.CRIU, error) {
			_, criu, err := m.requirements(ctx, handler)
			return criu, err
		},
	}, journal)

	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.background.Go(func() { m.keepStoreTidy(ctx) })
	m.background.Go(func() { journal.RetryUndos(ctx) })
	m.background.Go(func() { m.transactions.Run(ctx) })
	return m, nil
}

// Recover undoes the checkpoints that a cri-shim left unfinished in stateDir.
// It needs no containerd. The caller must make sure that no manager uses the directory.
func Recover(stateDir string) error {
	journal, err := capture.OpenJournal(stateDir)
	if err != nil {
		return err
	}
	return journal.Recover()
}

// Close ends background work. The state directory keeps it for the next start.
func (m *Manager) Close() {
	m.stop()
	m.background.Wait()
}

// Store returns the node's named checkpoints.
func (m *Manager) Store() *store.Store { return m.store }

// Transactions returns the pods' state machines, for the server's warm starts. Its type is internal.
func (m *Manager) Transactions() *transaction.Journal { return m.transactions }

// ForgetRemoved drops what is kept about pods and containers that containerd no longer has.
func (m *Manager) ForgetRemoved(ctx context.Context) { m.transactions.Collect(ctx) }

func (m *Manager) keepStoreTidy(ctx context.Context) {
	for {
		if err := fault.Contain(m.store.Tidy)(); err != nil {
			slog.Warn("could not evict from the store of checkpoints", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(tidyInterval):
		}
	}
}

// requirements returns the twin of a handler and the CRIU to use with it.
func (m *Manager) requirements(ctx context.Context, handler string) (string, runtime.CRIU, error) {
	criu, err := runtime.FindCRIU(ctx)
	if err != nil {
		return "", criu, err
	}
	handlers, err := m.containerd.Handlers(ctx)
	if err != nil {
		return "", runtime.CRIU{}, err
	}
	twin, err := handlers.Twin(handler, runtime.Variant{}, m.stateDir)
	return twin, criu, err
}

// beforeDeadline ends a context somewhat early. The caller stops waiting at its
// deadline, and by then the pod must run again and the clean-up be done.
func beforeDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	const maxMargin = 3 * time.Second
	margin := min(time.Until(deadline)/5, maxMargin)
	return context.WithDeadlineCause(ctx, deadline.Add(-margin), fault.New(codes.DeadlineExceeded, "the call's deadline is too close to finish; allow more time"))
}
