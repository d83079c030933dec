package capture

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/internal/request"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/runtime"
)

// blockTimeout bounds the time that new connections wait. A liveness probe survives that long.
const blockTimeout = 10 * time.Second

// Describe says which containers to save and where, and returns the keys for the manifest.
type Describe func() (*cri.CheckpointPodRequest, map[string]podstate.Key, error)

// automatic is what a capture for warm starts has besides. Its checkpoint must hold no client's data.
type automatic struct {
	keys map[string]podstate.Key
	// freezeBy is when clients can reach the pod again.
	freezeBy time.Time
	// unblock lets them do so earlier.
	unblock func()
	// isInTime is set once the pod was frozen, or blocked for its hooks, before freezeBy.
	isInTime bool
}

// CheckpointReady is Checkpoint for a pod that has just become ready, whose checkpoint must hold no client's data.
// Once it is the pod's turn, new connections wait until the pod is frozen; on the host network they cannot.
// Meanwhile describe says what to save. It fails if a client came before the pod's turn.
func (c *Capturer) CheckpointReady(ctx context.Context, pod *runtime.Pod, describe Describe) error {
	ctx, cancel := request.BeforeDeadline(ctx)
	defer cancel()
	auto := &automatic{freezeBy: time.Now().Add(blockTimeout), unblock: func() {}}
	netns, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	// On the host network the pod's clients cannot be told from the node's.
	hasOwnNetwork := netns != ""
	filter := nethold.Hold{Namespace: netns, Name: "new-connections"}
	if hasOwnNetwork {
		auto.unblock = sync.OnceFunc(func() { _ = fault.Contain(filter.Release)() }) // If it fails, the block expires.
		defer auto.unblock()
	}

	// A pod that has to wait for its turn stays reachable, and its clients are counted instead.
	queued := !c.slots.TryAcquire(1)
	if queued && hasOwnNetwork {
		if err := filter.CountClients(); err != nil {
			return fmt.Errorf("count the pod's clients: %w", err)
		}
	}
	if queued {
		if err := c.waitForSlot(ctx); err != nil {
			return fmt.Errorf("wait for other checkpoints to end: %w", err)
		}
	} else {
		observePhase("queue", time.Now())
	}
	defer c.slots.Release(1)

	if hasOwnNetwork {
		auto.freezeBy = time.Now().Add(blockTimeout)
		if err := blockNewConnections(filter, queued); err != nil {
			return err
		}
	}
	req, keys, err := describe()
	if err != nil {
		return err
	}
	auto.keys = keys
	return c.save(ctx, req, Options{MaxVolumeBytes: c.config.MaxVolumeBytes, automatic: auto})
}

// blockNewConnections fails if a client was counted before the block.
func blockNewConnections(filter nethold.Hold, counted bool) error {
	if err := filter.BlockNew(blockTimeout); err != nil {
		return fmt.Errorf("keep clients from the pod: %w", err)
	}
	if !counted {
		return nil
	}
	clients, err := filter.Clients()
	if err != nil {
		return fmt.Errorf("count the pod's clients: %w", err)
	}
	if clients > 0 {
		return fault.New(codes.Aborted, "a client reached it while it waited for other checkpoints to end, so it may hold that client's data; "+
			"a later pod is captured instead, and a higher max-parallel-checkpoints shortens the wait")
	}
	return nil
}

func (c *capture) checkNoClientWasServed(context.Context) error {
	auto := c.options.automatic
	if auto == nil || auto.isInTime {
		return nil
	}
	if time.Now().After(auto.freezeBy) {
		return fault.New(codes.Aborted, "it took over %s to freeze, and so may have served clients", blockTimeout)
	}
	auto.isInTime = true
	// Removing the block waits for the kernel, which must not add to the frozen time.
	go auto.unblock()
	return nil
}

// checkStateless refuses a process that has a file open on a writable volume which outlives
// the pod. Each clone would go on from the source's idea of a file that is not the source's.
func (c *container) checkStateless(set *images.Set) error {
	files, _, err := set.Files()
	if err != nil {
		return err
	}
	for _, file := range files {
		mount, unsaved := c.unsavedVolume(file.GetName())
		if unsaved && !mounts.IsWrittenPerPod(mount) && !slices.Contains(mount.Options, "ro") {
			return fault.New(codes.FailedPrecondition, "it has %q open on a writable volume that is not saved, which clones could corrupt; mount it read-only, or open it later", file.GetName())
		}
	}
	return nil
}
