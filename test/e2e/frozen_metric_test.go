//go:build e2e

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const frozenSeconds = "cri_shim_frozen_seconds"

func awaitFrozenFor(t *testing.T, seconds float64) {
	t.Helper()
	eventually(t, func() error {
		value := metric(t, frozenSeconds)
		return unless(value >= seconds, "frozen for only %v s", value)
	})
}

func TestFrozenSecondsRiseDuringACheckpoint(t *testing.T) {
	serveWith(t, "--metrics-address", node.MetricsAddress)
	p := newPod(t, "app").run()
	require.Zero(t, metric(t, frozenSeconds))

	start := time.Now()
	held := p.holdCheckpoint("app")
	awaitFrozenFor(t, 1)
	require.Less(t, metric(t, frozenSeconds), time.Since(start).Seconds())
	require.NoError(t, held.finish())
	require.Zero(t, metric(t, frozenSeconds))
}

func TestFrozenSecondsOfAFailedThawSurviveARestart(t *testing.T) {
	serveWith(t, "--metrics-address", node.MetricsAddress)
	p := newPod(t, "app").run()
	unmount := p.failThaw()
	awaitFrozenFor(t, 2)

	before := metric(t, frozenSeconds)
	restart(t, n.Shim, syscall.SIGKILL)
	require.Greater(t, metric(t, frozenSeconds), before)

	unmount()
	eventually(t, func() error { return unless(metric(t, frozenSeconds) == 0, "the gauge is not back at 0") })
	p.expect("app", "6 * 7", "42")
}
