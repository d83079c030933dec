//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/cgroups"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// quotaFiles returns the files that hold the CPU quotas of the container "app" and of its pod.
func (p *pod) quotaFiles() (container, pod string) {
	ctr, err := n.Direct.InspectContainer(ctx(p.t), p.ids["app"])
	require.NoError(p.t, err)
	paths, err := cgroups.ParseCgroupFile(fmt.Sprintf("/proc/%d/cgroup", ctr.Pid))
	require.NoError(p.t, err)
	if cgroups.IsCgroup2UnifiedMode() {
		dir := filepath.Join("/sys/fs/cgroup", paths[""])
		return dir + "/cpu.max", filepath.Dir(dir) + "/cpu.max"
	}
	dir := filepath.Join("/sys/fs/cgroup/cpu", paths["cpu"])
	return dir + "/cpu.cfs_quota_us", filepath.Dir(dir) + "/cpu.cfs_quota_us"
}

// setPodQuota writes the pod's cgroup, as kubelet does.
func (p *pod) setPodQuota(quota string) {
	_, file := p.quotaFiles()
	writeFile(p.t, file, quota)
}

// quotas returns those of the container "app" and of its pod, such as "50000 max".
func (p *pod) quotas() string {
	container, pod := p.quotaFiles()
	quotas := strings.Fields(readFile(p.t, container))[0] + " " + strings.Fields(readFile(p.t, pod))[0]
	return strings.ReplaceAll(quotas, "-1", "max")
}

func (p *pod) awaitQuotas(want string) {
	p.t.Helper()
	eventually(p.t, func() error {
		got := p.quotas()
		return unless(got == want, "the quotas are %s, not %s", got, want)
	})
}

func TestPinnedContainerIsNotThrottled(t *testing.T) {
	first, _, _ := pinOnTwoCPUs(t)
	awaitPinning(t)
	p := idlePod(t).guaranteed(1).run()
	require.Equal(t, "max max", p.quotas())
	p.setPodQuota("100000")
	p.awaitQuotas("max max")
	require.EqualValues(t, 100_000, p.statusOf("app").GetResources().GetLinux().GetCpuQuota(), "kubelet still sees its limit")

	restart(t, n.Shim, syscall.SIGKILL)
	awaitPinning(t)
	p.restartContainer("app")
	require.Equal(t, "max max", p.quotas())
	require.Equal(t, first, p.cpus("app"))
	require.NoError(t, p.resizeApp(&cri.LinuxContainerResources{MemoryLimitInBytes: 128 << 20}))
	require.Equal(t, "max max", p.quotas())

	require.NoError(t, p.resizeApp(cpus(0.5)))
	require.Equal(t, "50000 100000", p.quotas())
	require.NoError(t, p.resizeApp(cpus(1)))
	require.Equal(t, "max max", p.quotas())

	clone := p.clone().guaranteed(0.5).restore(p.checkpoint())
	require.Equal(t, "50000 max", clone.quotas(), "a checkpoint does not carry the lifted quota")

	require.NoError(t, n.Shim.Stop(syscall.SIGTERM))
	_, releaseErr := command(t, node.Binary(), "cpus", "release")
	released := p.quotas()
	require.NoError(t, errors.Join(releaseErr, n.Shim.Start(ctx(t))))
	require.Equal(t, "100000 100000", released)
	p.awaitQuotas("max max")
}

func TestPinningKeepsAPodsQuotaThatLimitsItsOtherContainers(t *testing.T) {
	pinOnTwoCPUs(t)
	awaitPinning(t)
	p := idlePod(t)
	p.add("helper", "busybox", "sleep", "1000")
	p.guaranteed(1).container("helper").Linux.Resources = cpus(0.5)
	p.run().setPodQuota("150000")
	p.awaitQuotas("max max")

	// kubelet reads the pod's quota to order the steps of a resize, so it must be back before the pod shrinks.
	require.NoError(t, p.resize(cpus(1.25)))
	require.Equal(t, "max 150000", p.quotas())
	p.setPodQuota("125000")
	require.NoError(t, p.resizeApp(cpus(1)))
	require.Equal(t, "max 125000", p.quotas(), "the pod's limit is below the sum of its containers' limits")

	_, err := n.UpdateContainerResources(ctx(t), &cri.UpdateContainerResourcesRequest{ContainerId: p.ids["helper"], Linux: cpus(0.25)})
	require.NoError(t, err)
	require.Equal(t, "max max", p.quotas())
}
