package transfer

import (
	"context"
	"errors"
	"net/http"
	"time"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/errcode"
)

const (
	maxAttempts = 4
	// maxStalls is lower than maxAttempts because each stall takes a whole timeout.
	maxStalls       = 2
	attemptTimeout  = 10 * time.Minute
	firstRetryDelay = 200 * time.Millisecond
)

// withRetries repeats a transfer, which the HTTP client cannot do once a body has begun.
func withRetries(ctx context.Context, try func(context.Context) error) error {
	stalls := 0
	delay := firstRetryDelay
	for attempt := 1; ; attempt++ {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := try(attemptCtx)
		cancel()
		if errors.Is(err, errStalled) {
			stalls++
		}
		if err == nil || isPermanent(err) || attempt == maxAttempts || stalls == maxStalls {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(delay):
		}
		delay *= 2
	}
}

func isPermanent(err error) bool {
	if refusal, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden
	}
	return errors.Is(err, errdef.ErrNotFound)
}
