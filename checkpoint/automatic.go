package checkpoint

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/runtime"
)

// barLimit is short enough for a liveness probe to get over.
const barLimit = 10 * time.Second

// Bar makes new connections to a pod wait until lift is called, so that no client
// reaches it before a checkpoint. A pod on the host network is left as it is.
func Bar(pod *runtime.Pod) (lift func()) {
	netns, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	if netns == "" {
		return func() {}
	}
	hold := nethold.Hold{Namespace: netns, Name: "bar"}
	if err := hold.Bar(barLimit); err != nil {
		slog.Warn("could not keep clients from a pod that is about to be captured", "pod", podName(pod.Config), "error", err)
	}
	return sync.OnceFunc(func() { _ = hold.Release() }) // It lapses by itself.
}

// Capture is Checkpoint for a warm start. The keys go into the manifest, and
// frozen is called, in the background, once the pod stands still.
func (m *Manager) Capture(ctx context.Context, req *cri.CheckpointPodRequest, keys map[string]store.Key, frozen func()) error {
	return m.checkpoint(ctx, req, options{volumeLimit: m.limits.Volumes, keys: keys, onFrozen: frozen})
}
