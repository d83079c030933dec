// Package lifecycle runs a pod's before-capture and after-restore hooks. No new connection from outside
// reaches a container between its capture or restore and the end of its after-restore, even if the daemon is killed.
//
// hooks.go and action.go read the annotations, capture.go and restore.go record what is pending,
// and finish.go carries it out. docs/lifecycle-hooks.md is the manual.
package lifecycle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Event is when a hook runs. Its value is the annotation, which may be followed by a dot and a container's name.
type Event string

// The events.
const (
	BeforeCapture Event = "cri-shim/before-capture"
	AfterRestore  Event = "cri-shim/after-restore"
)

const (
	// defaultContainerKey is where kubectl exec looks for a container.
	defaultContainerKey = "kubectl.kubernetes.io/default-container"
	// maxHooks bounds the annotations of one pod, and so the time that its connections wait.
	maxHooks = 16
	// maxNameBytes is Kubernetes' limit for a container's name.
	maxNameBytes = 63
)

// ErrHostNetwork says why a pod on the host network cannot have hooks.
var ErrHostNetwork = errors.New("the pod has a before-capture or after-restore hook, and on the host network its connections cannot be made to wait for one; " +
	"remove the hooks or hostNetwork")

// hook is one annotation.
type hook struct {
	key   string
	event Event
	// container is empty for a hook of the whole pod.
	container string
	action    action
}

// covers reports whether the hook prepares a container.
func (h hook) covers(container string) bool { return h.container == "" || h.container == container }

// Hooks are those of one pod, in the order of their annotations' names.
type Hooks []hook

// Parse reads a pod's annotations. An empty one counts as absent. No error quotes a query or a command's arguments, which may hold credentials.
func Parse(pod *cri.PodSandboxConfig) (Hooks, error) {
	var hooks Hooks
	annotations := pod.GetAnnotations()
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		name, container, hasContainer := strings.Cut(key, ".")
		event := Event(name)
		if event != BeforeCapture && event != AfterRestore || strings.TrimSpace(annotations[key]) == "" {
			continue
		}
		if hasContainer && (container == "" || len(container) > maxNameBytes) {
			return nil, fmt.Errorf("annotation %.200q needs a container's name after the dot", key)
		}
		action, err := parseAction(annotations[key])
		if err != nil {
			return nil, fmt.Errorf("annotation %s: %w", key, err)
		}
		if !hasContainer && action.isCommand() {
			container = annotations[defaultContainerKey]
		}
		hooks = append(hooks, hook{key: key, event: event, container: container, action: action})
	}
	if len(hooks) > maxHooks {
		return nil, fmt.Errorf("the pod has %d before-capture and after-restore annotations, and may have %d", len(hooks), maxHooks)
	}
	return hooks, nil
}

func (hooks Hooks) at(event Event) Hooks {
	return slices.DeleteFunc(slices.Clone(hooks), func(h hook) bool { return h.event != event })
}

func (hooks Hooks) byKey(key string) (hook, bool) {
	i := slices.IndexFunc(hooks, func(h hook) bool { return h.key == key })
	if i < 0 {
		return hook{}, false
	}
	return hooks[i], true
}

// CheckNetwork returns ErrHostNetwork if it applies to the pod that has the hooks.
func (hooks Hooks) CheckNetwork(pod *cri.PodSandboxConfig) error {
	network := pod.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork()
	if len(hooks) > 0 && network == cri.NamespaceMode_NODE {
		return ErrHostNetwork
	}
	return nil
}

// CheckSameAs fails unless the pod that was saved had the same hooks. Only its own after-restore is known to undo its before-capture.
func (hooks Hooks) CheckSameAs(source *cri.PodSandboxConfig) error {
	saved, err := Parse(source)
	if err != nil {
		return fmt.Errorf("in the pod that was saved: %w", err)
	}
	for _, h := range saved {
		if _, ok := hooks.byKey(h.key); !ok {
			return fmt.Errorf("the pod that was saved had the annotation %s, and this one has not; add it, or take a new checkpoint", h.key)
		}
	}
	for _, h := range hooks {
		other, ok := saved.byKey(h.key)
		if !ok || other.container != h.container || !other.action.equals(h.action) {
			return fmt.Errorf("annotation %s is not as in the pod that was saved; make them equal, or take a new checkpoint", h.key)
		}
	}
	return nil
}

// checkContainers fails unless it is clear which of the running containers each hook is for.
func (hooks Hooks) checkContainers(saved, leftOut []string) error {
	running := slices.Sorted(slices.Values(slices.Concat(saved, leftOut)))
	for _, h := range hooks {
		switch {
		case h.container != "" && !slices.Contains(running, h.container):
			return fmt.Errorf("annotation %s is for container %.64q, and those that run are %.64q", h.key, h.container, running)
		case h.container != "":
		case h.action.isCommand() && len(running) > 1:
			return fmt.Errorf("annotation %s is a command, and does not say which of the containers %.64q runs it; write %[1]s.CONTAINER", h.key, running)
		case len(leftOut) > 0:
			return fmt.Errorf("annotation %s is for the whole pod, and the containers %.64q are left out; save them too, or write %[1]s.CONTAINER", h.key, leftOut)
		}
	}
	return nil
}
