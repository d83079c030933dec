// Package warm restores pods through kubelet's ordinary calls, and captures those that ask for it.
// It decides which checkpoint a container gets and when one is taken. Checking and restoring are
// package checkpoint's work, and each pod's state is a podstate.Pod in its journal.
//
// start.go has the sequence of a start, policy.go the decision, and report.go all that is said about it.
// A pod that moves is saved by depart.go, and arrive.go claims that checkpoint for a start.
package warm

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/procs"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/server/internal/cluster"
	"github.com/cri-shim/cri-shim/server/internal/warm/lifecycle"
)

// Config is the operator's.
type Config struct {
	// Namespaces are those whose pods may ask, beside those that have the label.
	Namespaces []string
	// Remote has no Repository unless checkpoints are shared between nodes.
	Remote transfer.Remote
	// StartWhileDownloading lets a lazy pod begin before its checkpoint has arrived.
	StartWhileDownloading bool
}

// journal is what this package needs of the transactions on disk.
type journal interface {
	Begin(*podstate.Pod) (end func(), _ error)
	Get(id string) (*podstate.Pod, error)
	Update(id string, transitions func(*podstate.Pod) error) (*podstate.Pod, error)
	Settle(ctx context.Context, id string) (*podstate.Pod, error)
	Remove(id string) error

	IDs() []string
	WarmStartsOf(uid string) []string
	BySandbox(ctx context.Context, sandboxID string) (string, error)
}

// Starter serves the pods of one node.
type Starter struct {
	config      Config
	containerd  *runtime.Client
	checkpoints *checkpoint.Manager
	cluster     *cluster.State
	journal     journal
	history     *history
	heartbeat   *heartbeat
	pacing      *pacing
	sharing     *sharing
	lifecycle   *lifecycle.Runner
	sandboxes   sandboxes
	clones      observedContainers

	// lifetime ends with Close.
	lifetime   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// New returns a Starter that goes on with what an earlier one left in stateDir. It does not wait for containerd.
func New(config Config, containerd *runtime.Client, checkpoints *checkpoint.Manager, cluster *cluster.State, stateDir string) *Starter {
	s := &Starter{
		config:      config,
		containerd:  containerd,
		checkpoints: checkpoints,
		cluster:     cluster,
		journal:     checkpoints.Transactions(),
		history:     loadHistory(filepath.Join(stateDir, "templates")),
		heartbeat:   &heartbeat{path: filepath.Join(stateDir, "watching")},
		pacing:      &pacing{epoch: procs.Epoch},
	}
	s.sharing = newSharing(config, checkpoints.Store(), cluster, s.history, stateDir)
	s.lifetime, s.stop = context.WithCancel(context.Background())
	checkpoints.Transactions().SetSink(s.report)
	s.lifecycle = lifecycle.NewRunner(lifecycle.Config{
		Containerd:  containerd,
		Checkpoints: checkpoints,
		Dir:         filepath.Join(stateDir, "lifecycle-hooks"),
		Report:      s.reportHookFailure,
	})
	checkpoints.SetCaptureHooks(s.lifecycle.BeginCapture)
	s.resumeWatches()
	s.resumePushes()
	s.resumeDepartures()
	return s
}

// Close ends the captures and transfers that are under way.
func (s *Starter) Close() {
	s.stop()
	s.background.Wait()
	s.lifecycle.Close()
	s.sharing.close()
}

func (s *Starter) inBackground(work func(context.Context)) {
	s.background.Go(func() {
		_ = fault.Contain(func() error {
			work(s.lifetime)
			return nil
		})()
	})
}

// sleepWhile returns early if ctx ends.
func sleepWhile(ctx context.Context, interval time.Duration, condition func() bool) {
	for ctx.Err() == nil && condition() {
		sleep(ctx, interval)
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
