package kube

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/stretchr/testify/require"
)

func TestRetryEndsOnlyWithItsContextOrAPermanentError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		away := errors.New("away")
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour+time.Second)
		defer cancel()
		attempts := 0
		require.ErrorIs(t, Retry(ctx, "test", time.Hour, func() error { attempts++; return away }), away)
		require.Equal(t, 25, attempts)

		attempts = 0
		require.ErrorIs(t, Retry(t.Context(), "test", time.Hour, func() error { attempts++; return backoff.Permanent(away) }), away)
		require.Equal(t, 1, attempts)
	})
}
