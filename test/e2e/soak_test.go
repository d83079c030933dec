//go:build e2e && soak

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// cri-shim is restarted only in the first part, so that a leak has the rest to show itself.
func TestSoak(t *testing.T) {
	pinOnTwoCPUs(t, "--metrics-address", node.MetricsAddress)
	measure := func() (goroutines, descriptors, resident, state float64) {
		eventually(t, func() error {
			return unless(len(leftoverState())+len(runJSON[picture](t, "cpus").Holders) == 0, "state is left")
		})
		files := strings.Count(mustRun(t, "find", node.StateDir, "/run/containerd/cri-shim"), "\n")
		return metric(t, "go_goroutines"), metric(t, "process_open_fds"), metric(t, "process_resident_memory_bytes"), float64(files)
	}
	var goroutines, descriptors, resident, state float64
	for i := range 500 {
		if i%50 == 25 {
			restart(t, n.Containerd, syscall.SIGKILL)
		} else if i%50 == 0 && i <= 100 {
			restart(t, n.Shim, syscall.SIGKILL)
		}
		if i%25 == 0 {
			awaitPinning(t)
		}
		t.Run("", func(t *testing.T) {
			p := idlePod(t).guaranteed(1 / float64(1+i%2)).run()
			require.NoError(t, p.resize(memory(64<<20)))
			if i%10 == 0 {
				p.roundTrip().requireRunning()
			}
		})
		require.False(t, t.Failed())
		if i == 199 {
			goroutines, descriptors, resident, state = measure()
		}
	}
	g, d, r, s := measure()
	t.Logf("after 200 and 500 pods: goroutines %v, %v; descriptors %v, %v; resident MiB %.0f, %.0f; files %v, %v", goroutines, g, descriptors, d, resident/(1<<20), r/(1<<20), state, s)
	require.LessOrEqual(t, g, goroutines+3)
	require.LessOrEqual(t, d, descriptors+2)
	require.Less(t, r, resident+8<<20)
	require.Equal(t, state, s)
}
