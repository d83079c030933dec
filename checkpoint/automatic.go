package checkpoint

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/store"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// barLimit is short enough for a liveness probe to get over.
const barLimit = 10 * time.Second

// Capture is Checkpoint for automatic warm starts. New connections to the pod wait
// from now until it is frozen, so that no client's data is saved; on the host
// network they cannot. Meanwhile describe says what to save, and the keys to put in the manifest.
func (m *Manager) Capture(ctx context.Context, pod *runtime.Pod, describe func() (*cri.CheckpointPodRequest, map[string]store.Key, error)) error {
	opts := options{volumeLimit: m.limits.Volumes}
	if netns, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace); netns != "" {
		hold, barred := nethold.Hold{Namespace: netns, Name: "bar"}, time.Now()
		if err := hold.BlockNew(barLimit); err != nil {
			return fmt.Errorf("keep clients from the pod: %w", err)
		}
		lift := sync.OnceValue(fault.Contain(hold.Release)) // If it fails, the bar lapses.
		defer lift()                                        //nolint:errcheck
		opts.onFrozen = func() error {
			if time.Since(barred) > barLimit {
				return fault.New(codes.Aborted, "it took over %s to freeze, and so may have served clients", barLimit)
			}
			go lift() //nolint:errcheck
			return nil
		}
	}
	req, keys, err := describe()
	if err != nil {
		return err
	}
	opts.automatic, opts.keys = true, keys
	return m.checkpoint(ctx, req, opts)
}
