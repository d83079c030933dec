package checkpoint

import (
	"errors"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/runtime"
)

// CaptureHooks are a pod's lifecycle hooks during one capture.
type CaptureHooks = capture.Hooks

// SetCaptureHooks has begin called before each freeze, once nothing is left to queue for. It returns nil for
// a pod without hooks, and blocks the new connections of any other. It must be set before the first capture.
func (m *Manager) SetCaptureHooks(begin func(pod *runtime.Pod, saved []*runtime.Container, leftOut []string) (CaptureHooks, error)) {
	m.capturer.SetHooks(begin)
}

// BlockNewConnections makes TCP connections from outside a pod wait until AllowNewConnections.
// The block does not expire, so the caller must record it first. It may be repeated.
func (m *Manager) BlockNewConnections(pod *runtime.Pod) error {
	hold, err := hooksHold(pod)
	if err == nil {
		err = hold.BlockNew(nethold.UntilReleased)
	}
	if err != nil {
		return fmt.Errorf("block the pod's new connections: %w", err)
	}
	return nil
}

// AllowNewConnections ends the block, if there is one.
func (m *Manager) AllowNewConnections(pod *runtime.Pod) error {
	hold, err := hooksHold(pod)
	if err != nil {
		return err
	}
	return hold.Release()
}

func hooksHold(pod *runtime.Pod) (nethold.Hold, error) {
	namespace, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	if namespace == "" {
		return nethold.Hold{}, errors.New("the pod has no network of its own")
	}
	return nethold.Hold{Namespace: namespace, Name: "lifecycle-hooks"}, nil
}
