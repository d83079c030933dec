package statefile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// WaitLock is Lock that gives up when ctx ends.
func WaitLock(ctx context.Context, path string) (*os.File, error) {
	const maxPause = 20 * time.Millisecond
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, maxPause) {
		lock, err := TryLock(path)
		if !errors.Is(err, ErrLocked) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", err, context.Cause(ctx))
		case <-time.After(pause):
		}
	}
}
