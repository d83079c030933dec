//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// This is the longest test by far, so it has a file, and thus a node, of its own.
func TestWarmStartInterruptedAtEveryRecordedStep(t *testing.T) {
	saved := saveInterruptible(t)
	for i, c := range []struct {
		name   string
		how    interruption
		memory string
	}{
		{name: "cancel", how: cancelCall, memory: "eager"},
		{name: "kill the wrapper", how: killWrapper, memory: "lazy"},
		{name: "kill cri-shim", how: killDaemon(n.Shim), memory: "eager"},
		{name: "kill containerd", how: killDaemon(n.Containerd), memory: "lazy"},
	} {
		// Each write of a record begins by opening its spare. The steps go on until a start gets through.
		steps := 0
		for reached := true; reached; steps++ {
			// Every other pod asks to fail. The two versions of containerd take opposite halves.
			strict := (steps+i)%2 == 0 == (containerdVersion == "2.4")
			passed := t.Run(fmt.Sprintf("%s at step %d", c.name, steps+1), func(t *testing.T) {
				clone := saved.clone(t, strict).annotate("restore-memory", c.memory)
				reached = false
				reached = saved.interrupt(t, clone, pauseAt(t, transactionsDir, "record.json.spare", steps+1), c.how)
			})
			require.True(t, passed)
		}
		require.Greater(t, steps, 15, "the start was hardly interrupted")
	}
}
