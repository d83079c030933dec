package pinning

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/statefile"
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

func start(t testing.TB, config Config, dir string, sys fs.FS) *Plugin {
	p, err := newPlugin(config, dir, nil, sys)
	require.NoError(t, err)
	return p
}

func synchronize(t testing.TB, p *Plugin, pods []*api.PodSandbox, containers []*api.Container) []*api.ContainerUpdate {
	updates, err := handlers{p}.Synchronize(t.Context(), pods, containers)
	require.NoError(t, err)
	return updates
}

// apply plays containerd's part, and returns each container's CPUs and memory nodes.
func apply(containers []*api.Container, updates []*api.ContainerUpdate) (placements []string) {
	for _, c := range containers {
		cpu := c.GetLinux().GetResources().GetCpu()
		for _, u := range updates {
			if u.GetContainerId() == c.GetId() {
				cpu.Cpus = u.GetLinux().GetResources().GetCpu().GetCpus()
				cpu.Mems = u.GetLinux().GetResources().GetCpu().GetMems()
			}
		}
		placements = append(placements, cpu.GetCpus()+" on "+cpu.GetMems())
	}
	return placements
}

func reserving(cpus string) Config {
	config := defaults
	config.Reserved = cpus
	return config
}

func TestPinsStayAcrossARestartUnlessTheyAreNowReserved(t *testing.T) {
	dir := t.TempDir()
	machine := topologytest.Machine(2, 1, 2, 2)
	pods, containers := runningContainers(3)
	sys := topologytest.NewSysfs(machine)
	restart := func(config Config) []*api.ContainerUpdate {
		return synchronize(t, start(t, config, dir, sys), pods, containers)
	}
	require.Equal(t, []string{"0-1 on 0", "2-3 on 0-1", "4-7 on 1"}, apply(containers, restart(defaults)))
	require.Empty(t, restart(defaults))

	require.Equal(t, []string{"2-3 on 0", "1 on 0-1", "4-7 on 1"}, apply(containers, restart(reserving("0"))))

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

func TestCPUsComeAndGo(t *testing.T) {
	sys := topologytest.NewSysfs(topologytest.Machine(2, 1, 2, 2))
	pods, containers := runningContainers(2)
	p := start(t, reserving("7"), t.TempDir(), sys)
	require.Equal(t, []string{"4-5 on 1", "0-3,6 on 0-1"}, apply(containers, synchronize(t, p, pods, containers)))
	for _, step := range []struct {
		online  string
		want    []string
		warning string
	}{
		{online: "0-6", want: []string{"4-5 on 1", "0-3,6 on 0-1"}, warning: "^reserved CPUs 7 are offline"},
		{online: "0-3,7", want: []string{"0-1 on 0", "2-3 on 0-1"}, warning: "^$"},
		{online: "garbled", want: []string{"0-1 on 0", "2-3 on 0-1"}, warning: "^read the online CPUs"},
		{online: "7", want: []string{"0-1 on 0", "2-3 on 0-1"}, warning: "^every online CPU is reserved"},
		{online: "0-1,7", want: []string{"0-1 on 0-1", "0-1 on 0-1"}, warning: "^$"},
		{online: "0-7", want: []string{"4-5 on 1", "0-3,6 on 0-1"}, warning: "^$"},
	} {
		sys.Set("cpu/online", step.online)
		p.refreshMachine()
		require.Equal(t, step.want, apply(containers, p.updates()), step.online)
		saved, err := readState(p.stateDir)
		require.NoError(t, err)
		require.Regexp(t, step.warning, saved.Warning)
	}
}

func TestPinsOutlastAStartWithoutSysfs(t *testing.T) {
	dir := t.TempDir()
	sys := topologytest.NewSysfs(topologytest.Machine(2, 1, 2, 2))
	pods, containers := runningContainers(3)
	// Alone, the second pinned container gets other CPUs than it would after the first.
	apply(containers, synchronize(t, start(t, defaults, dir, sys), pods[2:], containers[2:]))

	blind := start(t, defaults, dir, fstest.MapFS{})
	require.Equal(t, Load{Degraded: true}, blind.Load())
	require.NoError(t, blind.ResizePod("002", nil, &cri.LinuxContainerResources{}, true))

	require.Equal(t, []string{"4-5 on 1", "6-7 on 0-1", "0-3 on 0"}, apply(containers, synchronize(t, start(t, defaults, dir, sys), pods, containers)))
}

func TestPinsFromBeforeHugePagesWereCountedGainTheirNodes(t *testing.T) {
	dir := t.TempDir()
	const saved = `{"version":1,"data":{"boot":%q,"connected":true,"pods":{"000":{"name":"ns/000","total":{"policy":"best-effort"},
		"slots":{"app":{"id":"000","need":{"cpus":2,"policy":"best-effort"},"grant":{"cpus":[2,3],"memory":{"0":0}}}}}}}}`
	require.NoError(t, os.WriteFile(statePath(dir), fmt.Appendf(nil, saved, statefile.BootID()), 0o600))
	sys := topologytest.NewSysfs(topologytest.Machine(2, 1, 2, 2))
	sys.Set("node/node1/hugepages/hugepages-2048kB/nr_hugepages", 4)
	pods, containers := runningContainers(5)
	for _, c := range containers {
		// containerd repeats the limits at each update.
		limits := []*api.HugepageLimit{{PageSize: "2MB", Limit: 4 << 20}, {PageSize: "1GB"}}
		c.Linux.Resources.HugepageLimits = slices.Concat(limits, limits)
	}
	containers = []*api.Container{containers[0], containers[4]}

	require.Equal(t, []string{"2-3 on 0-1", "4-5 on 1"}, apply(containers, synchronize(t, start(t, defaults, dir, sys), pods, containers)))
}

// By default, containerd leaves huge pages out of the spec.
func TestHugePagesComeFromTheRequestAndOutlastARestart(t *testing.T) {
	dir := t.TempDir()
	sys := topologytest.NewSysfs(topologytest.Machine(2, 1, 2, 2))
	sys.Set("node/node1/hugepages/hugepages-2048kB/nr_hugepages", 4)
	pods, containers := runningContainers(1)
	pods[0].Uid = "uid"
	p := start(t, defaults, dir, sys)
	resources := &cri.LinuxContainerResources{HugepageLimits: []*cri.HugepageLimit{{PageSize: "2MB", Limit: 4 << 20}}}
	require.NoError(t, p.CheckCreate(
		&cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Uid: "uid"}},
		&cri.ContainerConfig{Metadata: &cri.ContainerMetadata{Name: "app"}, Linux: &cri.LinuxContainerConfig{Resources: resources}}))
	require.Equal(t, []string{"4-5 on 1"}, apply(containers, synchronize(t, p, pods, containers)))

	restarted := start(t, defaults, dir, sys)
	require.Empty(t, synchronize(t, restarted, pods, containers))
	require.EqualValues(t, 4<<20, restarted.pods()["000"].Slots["app"].Need.HugePages.Total())
}

func TestSynchronizePlacesManyContainers(t *testing.T) {
	pods, containers := runningContainers(500)
	p := start(t, defaults, t.TempDir(), topologytest.NewSysfs(topologytest.Machine(64, 2, 4, 2)))
	require.Len(t, synchronize(t, p, pods, containers), 500)
}

// BenchmarkSynchronize places 500 containers that it has never seen on 1,024 CPUs in 64 nodes.
func BenchmarkSynchronize(b *testing.B) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	sys := topologytest.NewSysfs(topologytest.Machine(64, 2, 4, 2))
	pods, containers := runningContainers(500)
	for b.Loop() {
		b.StopTimer()
		p := start(b, defaults, b.TempDir(), sys)
		b.StartTimer()
		synchronize(b, p, pods, containers)
	}
}
