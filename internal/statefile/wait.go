package statefile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/cri-shim/cri-shim/internal/background"
)

// WaitLock is Lock that gives up when ctx ends.
func WaitLock(ctx context.Context, path string) (*os.File, error) {
	pauses := backoff.ExponentialBackOff{InitialInterval: 200 * time.Microsecond, Multiplier: 2, MaxInterval: 20 * time.Millisecond}
	for {
		lock, err := TryLock(path)
		if !errors.Is(err, ErrLocked) {
			return lock, err
		}
		if !background.Sleep(ctx, pauses.NextBackOff()) {
			return nil, fmt.Errorf("%w: %w", err, context.Cause(ctx))
		}
	}
}
