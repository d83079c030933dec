package background

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCloseEndsTheWorkAndWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup()
		var hasCleanedUp bool
		g.Go(func(context.Context) { panic("only this work ends") })
		g.Go(func(ctx context.Context) {
			SleepWhile(ctx, time.Hour, func() bool { return true })
			time.Sleep(time.Second)
			hasCleanedUp = true
		})
		g.Close()
		require.True(t, hasCleanedUp)

		slept := make(chan bool)
		g.Go(func(ctx context.Context) { slept <- Sleep(ctx, time.Hour) })
		require.False(t, <-slept)
	})
}
