//go:build e2e && soak

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// footprint is what the daemon holds while the node has no pods.
type footprint struct {
	goroutines    float64
	descriptors   float64
	residentBytes float64
	stateFiles    int
}

func measureFootprint(t *testing.T) footprint {
	eventually(t, func() error {
		return unless(len(leftoverState())+len(runJSON[picture](t, "cpus").Holders) == 0, "state is left")
	})
	return footprint{
		goroutines:    metric(t, "go_goroutines"),
		descriptors:   metric(t, "process_open_fds"),
		residentBytes: metric(t, "process_resident_memory_bytes"),
		stateFiles:    strings.Count(mustRun(t, "find", node.StateDir, "/run/containerd/cri-shim"), "\n"),
	}
}

// cri-shim is restarted only in the first part, so that a leak has the rest to show itself.
func TestSoak(t *testing.T) {
	pinOnTwoCPUs(t, "--metrics-address", node.MetricsAddress)
	var early footprint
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
			early = measureFootprint(t)
		}
	}
	late := measureFootprint(t)
	t.Logf("after 200 and 500 pods: goroutines %v, %v; descriptors %v, %v; resident MiB %.0f, %.0f; files %v, %v",
		early.goroutines, late.goroutines, early.descriptors, late.descriptors,
		early.residentBytes/(1<<20), late.residentBytes/(1<<20), early.stateFiles, late.stateFiles)
	require.LessOrEqual(t, late.goroutines, early.goroutines+3)
	require.LessOrEqual(t, late.descriptors, early.descriptors+2)
	require.Less(t, late.residentBytes, early.residentBytes+8<<20)
	require.Equal(t, early.stateFiles, late.stateFiles)
}
