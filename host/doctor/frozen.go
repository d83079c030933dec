package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

// checkFrozen only warns, because a pod is rightly frozen while it is being checkpointed.
func (e *examination) checkFrozen(ctx context.Context) finding {
	frozen, err := e.frozenPods(ctx)
	if err != nil {
		return found(warn, "unknown: %v", err)
	}
	if len(frozen) == 0 {
		return found(pass, "no pod is frozen")
	}
	names := slices.Sorted(maps.Keys(frozen))
	var commands []string
	for _, name := range names {
		for _, cgroup := range frozen[name] {
			commands = append(commands, thawCommand(cgroup))
		}
	}
	return found(warn, "%s; a checkpoint freezes its pod while it runs. If none is running, thaw as root with `%s`",
		strings.Join(names, ", "), strings.Join(commands, "; "))
}

// frozenPods returns the frozen cgroups of containers, by their pod's quoted name.
func (e *examination) frozenPods(ctx context.Context) (map[string][]runtime.Cgroup, error) {
	pods, err := e.containerd.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	containers, err := e.containerd.ListContainers(ctx, &cri.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	names := map[string]string{}
	for _, pod := range pods.GetItems() {
		names[pod.GetId()] = quotedName(pod)
	}
	frozen := map[string][]runtime.Cgroup{}
	for _, listed := range containers.GetContainers() {
		name, ok := names[listed.GetPodSandboxId()]
		// A containerd that restarts may report a frozen container's state as unknown.
		if !ok || listed.GetState() == cri.ContainerState_CONTAINER_EXITED {
			continue
		}
		cgroup, err := e.frozenCgroup(ctx, listed.GetId())
		if err != nil {
			return nil, fmt.Errorf("pod %s: %w", name, err)
		}
		if cgroup != "" {
			frozen[name] = append(frozen[name], cgroup)
		}
	}
	return frozen, nil
}

// frozenCgroup returns a container's cgroup if that is frozen, and otherwise "".
func (e *examination) frozenCgroup(ctx context.Context, id string) (runtime.Cgroup, error) {
	ctr, err := e.containerd.InspectContainer(ctx, id)
	if err != nil && fault.Code(err) == codes.NotFound {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	cgroup, err := runtime.FindCgroup(id, ctr.Pid)
	if err != nil {
		return "", nil //nolint:nilerr // It has no process on the node: it is not running, or is in a virtual machine.
	}
	frozen, err := cgroup.IsFrozen()
	if err != nil || !frozen {
		return "", err
	}
	return cgroup, nil
}

func thawCommand(cgroup runtime.Cgroup) string {
	dir := "'" + strings.ReplaceAll(string(cgroup), "'", `'\''`) + "'"
	if cgroups.IsCgroup2UnifiedMode() {
		return "echo 0 > " + dir + "/cgroup.freeze"
	}
	return "echo THAWED > " + dir + "/freezer.state"
}
