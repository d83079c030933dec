// Package sandbox keeps what only this process knows of each pod that has a transaction.
// Nothing here needs to survive a restart.
package sandbox

import (
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cri-shim/cri-shim/checkpoint/store"
)

// leaseTimeout bounds how long a pod that is still starting keeps its checkpoint from eviction.
const leaseTimeout = 30 * time.Minute

// Sandbox is one pod's. It is safe for concurrent use.
type Sandbox struct {
	// WasReady says that the pod already gave its ready signal when its latest container was about to start.
	WasReady atomic.Bool

	lock      *semaphore.Weighted
	lastStart atomic.Pointer[time.Time]
	firstWait atomic.Pointer[time.Time]
	stopping  atomic.Bool
	lease     atomic.Pointer[store.Lease]
}

// Lock waits until nothing else starts one of the pod's containers, chooses which to capture, or saves the pod.
func (s *Sandbox) Lock(ctx context.Context) error { return s.lock.Acquire(ctx, 1) }

// Unlock undoes Lock.
func (s *Sandbox) Unlock() { s.lock.Release(1) }

// NoteStart records that the start of a container has ended, well or not.
func (s *Sandbox) NoteStart() { s.lastStart.Store(new(time.Now())) }

// LastStart returns the time of the last NoteStart, or the zero time.
func (s *Sandbox) LastStart() time.Time {
	if last := s.lastStart.Load(); last != nil {
		return *last
	}
	return time.Time{}
}

// WaitingSince returns the time of its own first call. That is when the pod first had to wait for its checkpoint.
func (s *Sandbox) WaitingSince() time.Time {
	s.firstWait.CompareAndSwap(nil, new(time.Now()))
	return *s.firstWait.Load()
}

// IsStopping reports whether the pod has been told to stop.
func (s *Sandbox) IsStopping() bool { return s.stopping.Load() }

// Hold keeps a lease on the pod's checkpoint until Release, in place of any earlier one.
func (s *Sandbox) Hold(lease *store.Lease) {
	time.AfterFunc(leaseTimeout, lease.Close)
	if old := s.lease.Swap(lease); old != nil {
		old.Close()
	}
}

// Release ends the lease, if there is one.
func (s *Sandbox) Release() {
	if old := s.lease.Swap(nil); old != nil {
		old.Close()
	}
}

// Table has the sandboxes by ID. Its zero value is ready.
type Table struct {
	mu   sync.Mutex
	byID map[string]*Sandbox
}

// Get returns a sandbox, which it adds if need be.
func (t *Table) Get(id string) *Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string]*Sandbox{}
	}
	if t.byID[id] == nil {
		t.byID[id] = &Sandbox{lock: semaphore.NewWeighted(1)}
	}
	return t.byID[id]
}

// NoteStopping is told of each pod, by ID or ID prefix, before containerd stops it.
func (t *Table) NoteStopping(prefix string) {
	if prefix == "" {
		return
	}
	for _, sandbox := range t.matching(prefix) {
		sandbox.stopping.Store(true)
		sandbox.Release()
	}
}

// Forget drops those of the sandboxes with an ID prefix that containerd no longer has.
func (t *Table) Forget(prefix string, isRemoved func(id string) bool) {
	for id, sandbox := range t.matching(prefix) {
		if isRemoved(id) {
			sandbox.Release()
			t.mu.Lock()
			delete(t.byID, id)
			t.mu.Unlock()
		}
	}
}

func (t *Table) matching(prefix string) map[string]*Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	matches := maps.Clone(t.byID)
	maps.DeleteFunc(matches, func(id string, _ *Sandbox) bool { return !strings.HasPrefix(id, prefix) })
	return matches
}
