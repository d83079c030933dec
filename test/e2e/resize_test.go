//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const sizesDir = node.StateDir + "/pod-sizes"

func (p *pod) resize(resources *cri.LinuxContainerResources) error {
	_, err := n.UpdatePodSandboxResources(ctx(p.t), &cri.UpdatePodSandboxResourcesRequest{
		PodSandboxId: p.id, Resources: resources, Overhead: &cri.LinuxContainerResources{MemoryLimitInBytes: 1 << 20},
	})
	return err
}

func (p *pod) requireMemory(want int64) {
	p.t.Helper()
	resp, err := n.PodSandboxStatus(ctx(p.t), &cri.PodSandboxStatusRequest{PodSandboxId: p.id, Verbose: true})
	require.NoError(p.t, err)
	var info struct{ Overhead, Resources *cri.ContainerResources }
	require.NoError(p.t, json.Unmarshal([]byte(resp.GetInfo()["info"]), &info))
	require.Equal(p.t, want, info.Resources.GetLinux().GetMemoryLimitInBytes())
	require.EqualValues(p.t, 1<<20, info.Overhead.GetLinux().GetMemoryLimitInBytes())
}

func memory(bytes int64) *cri.LinuxContainerResources {
	return &cri.LinuxContainerResources{MemoryLimitInBytes: bytes, CpuShares: 512, CpuPeriod: 100_000, CpuQuota: 50_000}
}

func TestResizeIsRecordedUntilThePodGoes(t *testing.T) {
	const small, large = 100 << 20, 200 << 20
	p := idlePod(t).run()
	podCgroup := func() string {
		return mustRun(t, "find", "/sys/fs/cgroup", "-regextype", "egrep", "-regex",
			".*"+p.config.GetMetadata().GetUid()+"[^/]*/(memory.max|memory.limit_in_bytes|cpu.shares|cpu.weight)", "-exec", "cat", "{}", "+")
	}
	before := podCgroup()
	require.NotEmpty(t, before)
	// The first is "no limit" less the overhead, as kubelet sends it.
	for _, size := range []int64{-1 - 1<<20, small, large, large, small} {
		require.NoError(t, p.resize(memory(size)))
		p.requireMemory(size)
	}
	require.Equal(t, before, podCgroup(), "the pod's cgroup is kubelet's")

	for _, invalid := range []*cri.LinuxContainerResources{
		{MemoryLimitInBytes: -5}, {CpuShares: -1}, {CpuPeriod: 1}, {CpuQuota: -2}, {CpusetCpus: "all"}, {HugepageLimits: []*cri.HugepageLimit{{PageSize: "big"}}},
	} {
		refused(t, p.resize(invalid), codes.InvalidArgument)
	}
	restart(t, n.Shim, syscall.SIGKILL)
	restart(t, n.Containerd, syscall.SIGKILL)
	p.requireMemory(small)

	_, err := n.StopPodSandbox(ctx(t), &cri.StopPodSandboxRequest{PodSandboxId: p.id})
	require.NoError(t, err)
	refused(t, p.resize(memory(large)), codes.FailedPrecondition)
	p.remove()
	refused(t, p.resize(memory(large)), codes.NotFound)
	requireEmpty(t, sizesDir)

	unseen := idlePod(t).run()
	require.NoError(t, unseen.resize(memory(small)))
	_, err = n.Direct.RemovePodSandbox(ctx(t), &cri.RemovePodSandboxRequest{PodSandboxId: unseen.id})
	require.NoError(t, err)
	restart(t, n.Shim, syscall.SIGTERM)
	eventually(t, func() error { return unless(sizeOf(sizesDir+"/"+unseen.id+".json") < 0, "its size is still there") })
}

func TestResizeSucceedsWhenItCannotBeSavedYet(t *testing.T) {
	p := idlePod(t).run()
	require.NoError(t, os.MkdirAll(sizesDir, 0o700))
	require.NoError(t, syscall.Mount("tmpfs", sizesDir, "tmpfs", syscall.MS_RDONLY, ""))
	err := p.resize(memory(64 << 20))
	require.NoError(t, errors.Join(err, syscall.Unmount(sizesDir, 0)))
	p.requireMemory(64 << 20)
	require.Contains(t, n.Shim.Log(), "could not save a pod's size")
	eventually(t, func() error { return unless(sizeOf(sizesDir+"/"+p.id+".json") > 0, "it has not been saved") })
}
