package startpath

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

var database = statefulSet("db-0", "db", "exporter")

// runAndServe runs a pod until it has state to lose.
func (n *node) runAndServe(m manifest) *pod {
	p := n.run(m)
	wait(startTime + readinessDelay)
	require.True(n.t, p.serve())
	return p
}

func TestEvictedPodResumesOnAnotherNode(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.addNode(), w.addNode()
		first := a.runAndServe(database)
		first.evict()
		require.Equal(t, 1, strings.Count(first.events(), "Captured: saved for its successor"))
		require.ErrorContains(t, first.start("db"), "must not run again")

		second := b.runAndServe(database)
		second.requireFrom(first)
		require.Contains(t, second.events(), "Resumed: ")
		second.evict()

		third := a.run(database)
		third.requireFrom(first)
		require.Equal(t, 2, third.memory("db").requests)
	})
}

func TestPodThatIsStoppedForAProbeIsNotSaved(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.addNode().runAndServe(database)
		p.stopContainer(p.containers["db"])
		require.True(t, p.isRunning("exporter"))
		require.Empty(t, w.checkpoints)
		require.NoError(t, p.sync())
	})
}

func TestSuccessorOfAPodThatWasNotSavedSaysWhy(t *testing.T) {
	for reason, spoil := range map[string]func(*node, *pod){
		"registry does not answer":            func(n *node, _ *pod) { n.isRegistryDown = true },
		"io_uring":                            func(n *node, _ *pod) { n.nextCapture = errors.New("it has an io_uring") },
		"raise terminationGracePeriodSeconds": func(n *node, _ *pod) { n.transferTime = time.Hour },
		`container "exporter" is not running`: func(_ *node, p *pod) { p.containers["exporter"].exit(0) },
	} {
		t.Run(reason, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				n := w.addNode()
				first := n.runAndServe(database)
				w.set(func() { spoil(n, first) })
				began := time.Now()
				first.evict()
				require.Less(t, time.Since(began), gracePeriod/3, "the pod keeps most of its grace period")
				require.Regexp(t, "CaptureFailed: .*"+reason, first.events())

				wait(time.Second)
				n.run(database).requireCold(reason)
			})
		})
	}
}

func TestSuccessorWaitsForTheSave(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.addNode(), w.addNode()
		w.transferTime = 10 * time.Second
		first := a.runAndServe(database)
		go first.evict()
		wait(time.Second)

		second := b.admit(database)
		require.Equal(t, codes.Unavailable, fault.Code(second.sync()))
		require.NoError(t, second.sync())
		second.requireFrom(first)
	})
}

func TestResultReachesTheAPIServerAfterAnOutageAndARestart(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		a, b := w.addNode(), w.addNode()
		first := a.runAndServe(database)
		time.AfterFunc(captureTime, func() { w.set(func() { w.isAPIServerDown = true }) })
		first.evict()
		a.restartDaemon(time.Minute)
		w.set(func() { w.isAPIServerDown = false })
		wait(10 * time.Second)
		b.run(database).requireFrom(first)
	})
}

func TestSuccessorOutlastsAShortOutageAndAnInterruption(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.addNode(), w.addNode()
		first := a.runAndServe(database)
		first.evict()

		w.set(func() { w.isRegistryDown = true })
		time.AfterFunc(10*time.Second, func() { w.set(func() { w.isRegistryDown = false }) })
		b.nextRestore = restoreIsKilled
		second := b.admit(database)
		require.ErrorContains(t, second.sync(), "runc create failed")
		require.NoError(t, second.sync())
		second.requireFrom(first)
	})
}

func TestStateIsResumedOnlyOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		n := w.addNode()
		first := n.runAndServe(database)
		first.evict()
		second := n.run(database)
		second.requireFrom(first)

		second.stop()
		second.runSandbox(1)
		require.NoError(t, second.sync())
		second.requireCold("sandbox was made anew")
	})
}
