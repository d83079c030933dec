package lifecycle

import (
	"context"
	"sync"
)

// podLocks lets one capture, start or retry at a time work on a sandbox's hooks. Its zero value is ready.
type podLocks struct {
	mu sync.Mutex
	// released has a channel for each locked sandbox, which its unlock closes.
	released map[string]chan struct{}
}

func (l *podLocks) tryLock(sandboxID string) (unlock func(), ok bool) {
	unlock, _ = l.lockOrWatch(sandboxID)
	return unlock, unlock != nil
}

func (l *podLocks) lock(ctx context.Context, sandboxID string) (unlock func(), _ error) {
	for {
		unlock, released := l.lockOrWatch(sandboxID)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// lockOrWatch returns one of its results.
func (l *podLocks) lockOrWatch(sandboxID string) (unlock func(), released <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, isLocked := l.released[sandboxID]; isLocked {
		return nil, other
	}
	if l.released == nil {
		l.released = map[string]chan struct{}{}
	}
	own := make(chan struct{})
	l.released[sandboxID] = own
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.released, sandboxID)
		close(own)
	}, nil
}
