package pinning

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
)

// Containerd is a client that can also ask containerd's own API. The CRI's status lacks a cpuset that was given through NRI.
type Containerd interface {
	cri.RuntimeServiceClient
	ContainerSpec(ctx context.Context, id string) (*specs.Spec, error)
}

// Release lets every container that was given a cpuset run anywhere again, within its CPU limit,
// and returns how many there were. A running plugin stands down until its next start.
func Release(ctx context.Context, stateDir string, runtime Containerd) (count int, err error) {
	machine, err := topology.Read(os.DirFS(sysfs))
	if err != nil {
		return 0, err
	}
	err = os.WriteFile(releasedPath(stateDir), nil, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	s, err := readState(stateDir)
	for _, pod := range s.Pods {
		for name, slot := range pod.Slots {
			released, releaseErr := release(ctx, runtime, slot.ID, everywhere(machine))
			if releaseErr != nil {
				err = errors.Join(err, fmt.Errorf("release container %q of pod %q: %w", name, pod.Name, releaseErr))
			} else if released {
				count++
			}
		}
	}
	// The updates have given the containers their quotas back.
	for pod, quota := range s.LiftedPodQuotas {
		err = errors.Join(err, unlessGone(pod.RestoreQuota(quota)))
	}
	return count, err
}

func release(ctx context.Context, runtime Containerd, id string, all placement) (bool, error) {
	if id == "" {
		return false, nil
	}
	resp, err := runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
	if fault.Code(err) == codes.NotFound || resp.GetStatus().GetState() == cri.ContainerState_CONTAINER_EXITED {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if confined, err := mayBeConfined(ctx, runtime, id, all); err != nil || !confined {
		return false, err
	}
	// An empty cpuset would mean "no change".
	_, err = runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{ContainerId: id, Linux: &cri.LinuxContainerResources{CpusetCpus: all.cpus, CpusetMems: all.mems}})
	return err == nil, err
}

// mayBeConfined is true unless the container is known to have no cpuset, or one with every CPU.
func mayBeConfined(ctx context.Context, runtime Containerd, id string, all placement) (bool, error) {
	spec, err := runtime.ContainerSpec(ctx, id)
	if err != nil || spec.Linux.Resources == nil || spec.Linux.Resources.CPU == nil {
		return false, err
	}
	cpus := spec.Linux.Resources.CPU.Cpus
	return cpus != "" && cpus != all.cpus, nil
}
