//go:build e2e && bench

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// awaitingPods runs pods of as many workloads, which never become ready.
func awaitingPods(b *testing.B, signal string) (pods []*pod) {
	serveWith(b, "--warm-start-namespace", "default")
	b.Cleanup(func() { require.NoError(b, os.RemoveAll(filepath.Join(node.StateDir, "templates"))) })
	template := idlePod(b)
	for range 30 {
		pods = append(pods, signalledPod(template, signal).run())
	}
	return pods
}

// reportWatchCost goes by the process's CPU time, which includes that of the threads that have ended.
func reportWatchCost(b *testing.B, pods []*pod, state string) {
	const window = 15 * time.Second
	cpuTime := func() float64 {
		proc, err := procfs.NewProc(n.Shim.Pid())
		require.NoError(b, err)
		stat, err := proc.Stat()
		require.NoError(b, err)
		return stat.CPUTime()
	}
	before := cpuTime()
	time.Sleep(window)
	share := (cpuTime() - before) / window.Seconds()
	for _, p := range pods {
		require.Equal(b, "awaiting-ready", p.record().Phase)
	}
	fmt.Printf("\n%d pods await their signal, %s: %.1f%% of a core, where the target is under 5\n", len(pods), state, 100*share)
}

// timeToLook is from an event until cri-shim's next request. The event comes at any point between two polls.
func timeToLook(looks <-chan struct{}, event func()) time.Duration {
	time.Sleep(rand.N(300 * time.Millisecond))
	select {
	case <-looks:
	default:
	}
	return timeOf(func() {
		event()
		<-looks
	})
}

func BenchmarkAwaitingAPort(b *testing.B) {
	pods := awaitingPods(b, "http:9000/ready")
	reportWatchCost(b, pods, "with nothing listening")

	var afterListen sample
	for _, p := range pods {
		looked := make(chan struct{}, 1)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			select {
			case looked <- struct{}{}:
			default:
			}
		})}
		b.Cleanup(func() { _ = server.Close() })
		namespace := p.networkNamespace()
		afterListen = append(afterListen, timeToLook(looked, func() {
			listener := listenOn9000In(b, namespace)
			go func() { _ = server.Serve(listener) }()
		}))
	}
	reportWatchCost(b, pods, "answering 503")

	fmt.Printf("\nuntil the next look: %s after the pod listens\n", afterListen)
}

func BenchmarkAwaitingAFile(b *testing.B) {
	reportWatchCost(b, awaitingPods(b, "file:/ready"), "a file")
}
