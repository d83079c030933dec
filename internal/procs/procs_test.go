package procs

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWorkThatNoCallExplainsGetsEveryCore(t *testing.T) {
	all := runtime.GOMAXPROCS(0)
	require.Greater(t, all, 1)
	var isWorking atomic.Bool
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { Govern(ctx, func() int64 { return 0 }) })
	running.Go(func() {
		for ctx.Err() == nil {
			if !isWorking.Load() {
				time.Sleep(10 * time.Millisecond)
			}
		}
	})
	await := func(want int) {
		t.Helper()
		require.Eventually(t, func() bool { return runtime.GOMAXPROCS(0) == want }, time.Minute, 10*time.Millisecond)
	}

	await(1)
	isWorking.Store(true)
	await(all)
	isWorking.Store(false)
	await(1)
}

func TestForwardingStaysOnOneThreadUntilThatIsFull(t *testing.T) {
	require.False(t, sample{cpuTime: sampleInterval / 2, calls: 100}.isBusySince(sample{}))
	require.True(t, sample{cpuTime: sampleInterval, calls: 100}.isBusySince(sample{}))
}
