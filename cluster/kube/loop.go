package kube

import (
	"context"
	"time"
)

const (
	// passTimeout ends a pass whose server has stopped answering. The next one goes on where it was.
	passTimeout = 2 * time.Minute
	retryDelay  = 2 * time.Second
)

// Loop repeats a pass that compares all that is with all that should be, so that a missed change costs only time.
type Loop struct {
	name string
	// pause is the least time between two passes, and interval the most.
	pause, interval time.Duration
	wake            chan struct{}
}

// NewLoop takes a name for the log.
func NewLoop(name string, pause, interval time.Duration) *Loop {
	return &Loop{name: name, pause: pause, interval: interval, wake: make(chan struct{}, 1)}
}

// Wake asks for a pass, and never waits.
func (l *Loop) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Run returns when ctx ends.
func (l *Loop) Run(ctx context.Context, pass func(context.Context) error) {
	for ctx.Err() == nil {
		_ = Retry(ctx, l.name, retryDelay, func() error { // It fails only when ctx ends.
			ctx, cancel := context.WithTimeout(ctx, passTimeout)
			defer cancel()
			return pass(ctx)
		})
		Sleep(ctx, l.pause)
		l.awaitWake(ctx)
	}
}

func (l *Loop) awaitWake(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-l.wake:
	case <-time.After(l.interval):
	}
}
