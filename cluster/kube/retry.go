package kube

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Retry repeats attempt, with delay in between, until it succeeds, fails with backoff.Permanent, or ctx ends.
// It returns the attempt's last error. It logs "could not <what>" once for an error, however often that repeats.
func Retry(ctx context.Context, what string, delay time.Duration, attempt func() error) error {
	var last error
	var logged string
	log := func(err error, _ time.Duration) {
		if text := fmt.Sprintf("%.2000s", err); text != logged {
			logged = text
			slog.Warn("could not "+what+"; retrying", "error", text)
		}
	}
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		last = attempt()
		return struct{}{}, last
	}, backoff.WithBackOff(backoff.NewConstantBackOff(delay)), backoff.WithMaxElapsedTime(0), backoff.WithNotify(log))
	return last
}
