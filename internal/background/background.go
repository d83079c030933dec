// Package background runs work that outlasts the call which began it, and that ends with the daemon.
package background

import (
	"context"
	"sync"
	"time"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Group is a set of goroutines that end together.
type Group struct {
	lifetime context.Context
	stop     context.CancelFunc
	// mu orders Go with Close.
	mu      sync.Mutex
	running sync.WaitGroup
}

// NewGroup returns a Group that must be closed.
func NewGroup() *Group {
	g := &Group{}
	g.lifetime, g.stop = context.WithCancel(context.Background())
	return g
}

// Context returns one that Close ends.
func (g *Group) Context() context.Context { return g.lifetime }

// Go runs work with the group's context. A panic is logged, and ends only that work.
// After Close, work still runs so that it can clean up, but nothing waits for it.
func (g *Group) Go(work func(context.Context)) {
	run := func() {
		_ = fault.Contain(func() error {
			work(g.lifetime)
			return nil
		})()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lifetime.Err() != nil {
		go run()
		return
	}
	g.running.Go(run)
}

// Close tells all work to end, and waits for it.
func (g *Group) Close() {
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// SleepWhile checks a condition at each interval, until it is false or ctx ends.
func SleepWhile(ctx context.Context, interval time.Duration, condition func() bool) {
	for ctx.Err() == nil && condition() {
		Sleep(ctx, interval)
	}
}
