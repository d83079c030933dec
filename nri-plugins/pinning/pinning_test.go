package pinning

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology"
	"github.com/cri-shim/cri-shim/nri-plugins/internal/topology/topologytest"
)

var defaults = Config{Policy: "best-effort", Scope: "container", Allowed: []string{"off", "pod"}}

func TestWholeCPUs(t *testing.T) {
	for s, want := range map[size]int{
		{shares: 2048, quota: 200_000, period: 100_000}:      2,
		{shares: 2048, quota: 20_000, period: 10_000}:        2,
		{shares: 2048, quota: -1}:                            2,
		{shares: 0, quota: 300_000}:                          3,
		{shares: 262144, quota: 30_000_000, period: 100_000}: 300,
		{shares: 1536, quota: 150_000, period: 100_000}:      0,
		{shares: 1024, quota: 400_000, period: 100_000}:      0,
		{shares: 2}: 0,
		{}:          0,
	} {
		require.Equal(t, want, s.wholeCPUs(), "%v", s)
	}
}

func TestPodTotalAsKubeletSendsIt(t *testing.T) {
	for s, want := range map[size]int{
		{shares: 4096, quota: 600_000, period: 100_000}: 6,
		{shares: 2046, quota: 200_000, period: 100_000}: 2,
		{shares: 2046, quota: -1}:                       2,
		{shares: 1536, quota: -1}:                       0,
		{shares: 2}:                                     0,
	} {
		require.Equal(t, want, s.asPodTotal().wholeCPUs(), "%v", s)
	}
}

func TestGuaranteedInBothSpellings(t *testing.T) {
	for parent, want := range map[string]bool{
		"/kubepods/pod12": true, "kubepods-pod12.slice": true, "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod12.slice": true,
		"/kubepods/burstable/pod12": false, "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod12.slice": false, "": false,
	} {
		require.Equal(t, want, podInfo{cgroupParent: parent}.guaranteed(), parent)
	}
}

func TestBadAnnotationsAreNamed(t *testing.T) {
	for key, value := range map[string]string{
		"cri-shim/cpu-pinning": "false", "cri-shim/cpu-policy.app": "restricted", "cri-shim/cpu-scope.app": "pod", "cri-shim/cpu-polcy": "best-effort",
	} {
		require.ErrorContains(t, defaults.checkAnnotations(map[string]string{key: value}), key)
	}
	require.NoError(t, defaults.checkAnnotations(map[string]string{"cri-shim/cpu-pinning.app": "off", "cri-shim/cpu-policy": "best-effort", "cri-shim/other": "x"}))
}

// runningContainers returns one for each pod, of which every other one wants whole CPUs.
func runningContainers(count int) (pods []*api.PodSandbox, containers []*api.Container) {
	for i := range count {
		id := fmt.Sprintf("%03d", i)
		pods = append(pods, &api.PodSandbox{Id: id, Namespace: "ns", Name: id, Linux: &api.LinuxPodSandbox{CgroupParent: "/kubepods/pod" + id}})
		containers = append(containers, &api.Container{Id: id, PodSandboxId: id, Name: "app", State: api.ContainerState_CONTAINER_RUNNING, Linux: &api.LinuxContainer{
			Resources: &api.LinuxResources{Cpu: &api.LinuxCPU{Shares: api.UInt64(uint64((i + 1) % 2 * (2 + i%4) * 1024))}},
		}})
	}
	return pods, containers
}

func synchronize(t testing.TB, config Config, dir string, machine *topology.Machine, pods []*api.PodSandbox, containers []*api.Container) []*api.ContainerUpdate {
	p, err := newPlugin(config, dir, nil, machine)
	require.NoError(t, err)
	updates, err := handlers{p}.Synchronize(t.Context(), pods, containers)
	require.NoError(t, err)
	return updates
}

func TestPinsStayAcrossARestartUnlessTheyAreNowReserved(t *testing.T) {
	dir := t.TempDir()
	machine := topologytest.Machine(2, 1, 2, 2)
	pods, containers := runningContainers(3)
	apply := func(updates []*api.ContainerUpdate) (got []string) {
		for _, c := range containers {
			for _, u := range updates {
				if cpu := c.Linux.Resources.Cpu; u.GetContainerId() == c.GetId() {
					cpu.Cpus, cpu.Mems = u.GetLinux().GetResources().GetCpu().GetCpus(), u.GetLinux().GetResources().GetCpu().GetMems()
				}
			}
			got = append(got, c.Linux.Resources.Cpu.Cpus)
		}
		return got
	}
	require.Equal(t, []string{"0-1", "2-3", "4-7"}, apply(synchronize(t, defaults, dir, machine, pods, containers)))
	require.Empty(t, synchronize(t, defaults, dir, machine, pods, containers))

	reserving := defaults
	reserving.Reserved = "0"
	require.Equal(t, []string{"2-3", "1", "4-7"}, apply(synchronize(t, reserving, dir, machine, pods, containers)))

	s, err := readState(dir)
	require.NoError(t, err)
	var drawn strings.Builder
	newReport(machine, s).Draw(&drawn, strings.Clone)
	require.Equal(t, `node 0 (socket 0): 0.0 of 1.0 GiB pinned
  L3 [  0#  1. ] [  2A  3A ]
node 1 (socket 0): 0.0 of 1.0 GiB pinned
  L3 [  4B  5B ] [  6B  7B ]

.  shared    1
#  reserved  0
A  ns/000 app: CPUs 2-3, memory on 0
B  ns/002 app: CPUs 4-7, memory on 1
`, drawn.String())
}

func TestSynchronizePlacesManyContainers(t *testing.T) {
	pods, containers := runningContainers(500)
	require.Len(t, synchronize(t, defaults, t.TempDir(), topologytest.Machine(64, 2, 4, 2), pods, containers), 500)
}

// BenchmarkSynchronize places 500 containers that it has never seen on 1,024 CPUs in 64 nodes.
func BenchmarkSynchronize(b *testing.B) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	machine := topologytest.Machine(64, 2, 4, 2)
	pods, containers := runningContainers(500)
	for b.Loop() {
		synchronize(b, defaults, b.TempDir(), machine, pods, containers)
	}
}
