package install

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/stretchr/testify/require"
)

func TestAWaitThatRunsOutSaysWhatWasLastSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Hour, errors.New("an hour has passed"))
		defer cancel()
		require.EqualError(t, await(ctx, "kubelet is ill", func(context.Context) error { return backoff.Permanent(errors.New("hopeless")) }), "hopeless")

		hangsFrom := time.Now().Add(time.Hour - time.Second)
		err := await(ctx, "kubelet is ill", func(ctx context.Context) error {
			if time.Now().Before(hangsFrom) {
				return errors.New("it makes no calls")
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.EqualError(t, err, "kubelet is ill, and an hour has passed: it makes no calls")
	})
}
