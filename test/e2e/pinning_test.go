//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// picture is what `cri-shim cpus -o json` prints.
type picture struct {
	Connected    bool
	StandingDown string
	Shared       string
	Holders      []struct{ Pod, Container, CPUs, Mems string }
}

func awaitPinning(t *testing.T) {
	t.Helper()
	eventually(t, func() error { return unless(runJSON[picture](t, "cpus").Connected, "the plugin is not connected") })
}

const onlineCPUsFile = "/sys/devices/system/cpu/online"

func onlineCPUs(t *testing.T) []int {
	online, err := cpuset.Parse(strings.TrimSpace(readFile(t, onlineCPUsFile)))
	require.NoError(t, err)
	require.GreaterOrEqual(t, online.Size(), 2)
	return online.List()
}

// twoCPUs returns the machine's first two CPUs.
func twoCPUs(t *testing.T) (first, second, both string) {
	online := onlineCPUs(t)
	return fmt.Sprint(online[0]), fmt.Sprint(online[1]), cpuset.New(online[:2]...).String()
}

// pinOnTwoCPUs turns pinning on, with all but two CPUs reserved, and returns those two.
func pinOnTwoCPUs(t *testing.T, flags ...string) (first, second, both string) {
	reserved := cpuset.New(onlineCPUs(t)[2:]...)
	serveWith(t, append(flags, "--cpu-pinning", "--reserved-cpus", reserved.String())...)
	return twoCPUs(t)
}

func cpus(count float64) *cri.LinuxContainerResources {
	return &cri.LinuxContainerResources{CpuShares: int64(count * 1024), CpuQuota: int64(count * 100_000), CpuPeriod: 100_000, MemoryLimitInBytes: 96 << 20}
}

func (p *pod) guaranteed(count float64) *pod {
	p.config.Linux.CgroupParent = strings.NewReplacer("/burstable", "", "-burstable", "").Replace(p.config.Linux.CgroupParent)
	for _, c := range p.containers {
		c.Linux.Resources = cpus(count)
	}
	return p
}

func (p *pod) resizeApp(resources *cri.LinuxContainerResources) error {
	_, err := n.UpdateContainerResources(ctx(p.t), &cri.UpdateContainerResourcesRequest{ContainerId: p.ids["app"], Linux: resources})
	return err
}

// allowed returns a line of /proc/PID/status, if it is the same for all of a container's threads.
func (p *pod) allowed(container, field string) string {
	ctr, err := n.Direct.InspectContainer(ctx(p.t), p.ids[container])
	require.NoError(p.t, err)
	status := mustRun(p.t, "sh", "-c", fmt.Sprintf("cat /proc/%d/task/*/status | grep %s | sort -u", ctr.Pid, field))
	return strings.TrimSpace(strings.TrimPrefix(status, field+":"))
}

func (p *pod) cpus(container string) string { return p.allowed(container, "Cpus_allowed_list") }

func (p *pod) awaitCPUs(container, want string) {
	p.t.Helper()
	eventually(p.t, func() error {
		got := p.cpus(container)
		return unless(got == want, "container %s runs on %s, not %s", container, got, want)
	})
}

func (p *pod) restartContainer(name string) {
	_, err := n.StopContainer(ctx(p.t), &cri.StopContainerRequest{ContainerId: p.ids[name]})
	require.NoError(p.t, err)
	p.container(name).Metadata.Attempt++
	require.NoError(p.t, p.runContainer(p.container(name)))
}

func TestPinnedAndSharedContainers(t *testing.T) {
	first, second, both := pinOnTwoCPUs(t)
	awaitPinning(t)
	shared := idlePod(t).run()
	require.Equal(t, both, shared.cpus("app"))
	greedy := idlePod(t).guaranteed(2)
	require.NoError(t, greedy.runSandbox())
	require.ErrorContains(t, greedy.runContainer(greedy.container("app")), "one must stay in the shared pool")

	pinned := idlePod(t).guaranteed(1).run()
	require.Equal(t, []string{first, second}, []string{pinned.cpus("app"), shared.cpus("app")})
	require.Contains(t, mustRun(t, node.Binary(), "cpus"), "A  default/"+pinned.config.GetMetadata().GetName()+" app: CPUs "+first)
	pinned.restartContainer("app")
	require.Equal(t, first, pinned.cpus("app"))

	require.ErrorContains(t, pinned.resizeApp(cpus(2)), "shared pool")
	require.EqualValues(t, 100_000, pinned.statusOf("app").GetResources().GetLinux().GetCpuQuota(), "a refusal changes nothing")
	require.NoError(t, pinned.resizeApp(cpus(0.5)))
	require.Equal(t, []string{both, both}, []string{pinned.cpus("app"), shared.cpus("app")})
	require.NoError(t, pinned.resizeApp(cpus(1)))
	require.EqualValues(t, 96<<20, pinned.statusOf("app").GetResources().GetLinux().GetMemoryLimitInBytes())

	for _, d := range []*node.Daemon{n.Shim, n.Containerd} {
		restart(t, d, syscall.SIGKILL)
		awaitPinning(t)
		require.Equal(t, []string{first, second}, []string{pinned.cpus("app"), shared.cpus("app")})
	}
	pinned.remove()
	shared.awaitCPUs("app", both)
}

// The resizes span many rounds of the repair loop, which must not take one under way for a lost update.
func TestEachResizeHoldsWhenItReturns(t *testing.T) {
	first, second, both := pinOnTwoCPUs(t)
	awaitPinning(t)
	shared := idlePod(t).run()
	pinned := idlePod(t).guaranteed(1).run()
	for range 30 {
		require.NoError(t, pinned.resizeApp(cpus(0.5)))
		require.Equal(t, []string{both, both}, []string{pinned.cpus("app"), shared.cpus("app")})
		require.NoError(t, pinned.resizeApp(cpus(1)))
		require.Equal(t, []string{first, second}, []string{pinned.cpus("app"), shared.cpus("app")})
	}
}

func TestPluginRepairsWhatItMissedAndReleases(t *testing.T) {
	missed := idlePod(t).guaranteed(1).run()
	shared := idlePod(t).run()
	everywhere := shared.cpus("app")
	first, second, _ := pinOnTwoCPUs(t)
	missed.awaitCPUs("app", first)
	shared.awaitCPUs("app", second)

	require.Contains(t, mustRun(t, node.Binary(), "cpus", "release"), "Released 2 containers")
	later := idlePod(t).run()
	for _, p := range []*pod{missed, shared, later} {
		require.Equal(t, everywhere, p.cpus("app"))
	}
	restart(t, n.Shim, syscall.SIGTERM)
	missed.awaitCPUs("app", first)
	later.awaitCPUs("app", second)
}

func TestStrictModeRefusesWhileThePluginIsAway(t *testing.T) {
	socket := t.TempDir() + "/nri.sock"
	first, _, _ := pinOnTwoCPUs(t, "--cpu-pinning-strict", "--nri-socket", socket)
	source := idlePod(t).run()
	p := idlePod(t).guaranteed(1)
	require.NoError(t, p.runSandbox())
	refused(t, p.runContainer(p.container("app")), codes.Unavailable, `container "app"`, "not connected")
	source.clone().guaranteed(1).refusesRestore(source.checkpoint(), codes.Unavailable, "not connected")

	require.NoError(t, os.Symlink("/run/nri/nri.sock", socket))
	awaitPinning(t)
	require.NoError(t, p.runContainer(p.container("app")))
	require.Equal(t, first, p.cpus("app"))
}

func TestAnnotationsAndPodScope(t *testing.T) {
	first, second, both := pinOnTwoCPUs(t, "--cpu-choices", "off,pod")
	awaitPinning(t)
	for key, value := range map[string]string{"cri-shim/cpu-pinning": "no", "cri-shim/cpu-policy": "restricted"} {
		p := idlePod(t).guaranteed(1)
		p.config.Annotations = map[string]string{key: value}
		require.NoError(t, p.runSandbox())
		refused(t, p.runContainer(p.container("app")), codes.InvalidArgument, key, value)
	}

	p := idlePod(t)
	p.add("helper", "busybox", "sleep", "1000")
	p.add("outsider", "busybox", "sleep", "1000")
	p.guaranteed(0.25).config.Linux.Resources = cpus(1)
	p.config.Annotations = map[string]string{"cri-shim/cpu-scope": "pod", "cri-shim/cpu-pinning.outsider": "off"}
	p.run()
	require.Equal(t, []string{first, first, second}, []string{p.cpus("app"), p.cpus("helper"), p.cpus("outsider")})

	require.NoError(t, p.resize(cpus(1)))
	tooMuch := cpus(2)
	tooMuch.MemoryLimitInBytes++
	refused(t, p.resize(tooMuch), codes.ResourceExhausted, "shared pool")
	p.requireMemory(96 << 20)
	require.NoError(t, p.resize(cpus(0.75)))
	p.awaitCPUs("app", both)
	require.NoError(t, p.resize(cpus(1)))
	p.awaitCPUs("helper", first)
}

func TestRestoredContainerIsPinnedByItsNewPod(t *testing.T) {
	first, second, _ := pinOnTwoCPUs(t)
	awaitPinning(t)
	source := newPod(t, "app").guaranteed(1).run()
	source.eval("app", "for _ in range(3): background(lambda: time.sleep(1))")
	dir := source.checkpoint()
	sharing := source.clone().restore(dir)
	require.Equal(t, second, sharing.cpus("app"))
	source.remove()
	require.Equal(t, first, source.clone().guaranteed(1).restore(sharing.checkpoint()).cpus("app"))
}

func TestKubeletsCPUManagerWins(t *testing.T) {
	first, second, _ := pinOnTwoCPUs(t)
	awaitPinning(t)
	managed := idlePod(t).guaranteed(1)
	managed.container("app").Linux.Resources.CpusetCpus = second
	require.Equal(t, second, managed.run().cpus("app"))
	other := idlePod(t).guaranteed(1).run()
	require.Empty(t, other.statusOf("app").GetResources().GetLinux().GetCpusetCpus())
	require.Regexp(t, "^warning.*kubelet's static CPU manager", runJSON[doctorReport](t, "doctor").status("cpu-pinning"))

	managed.remove()
	other.awaitCPUs("app", first)
}

// resizeAndReplaceContainers leaves the container "extra7" running.
func (p *pod) resizeAndReplaceContainers(i int) error {
	for round := range 8 {
		// Only one can have the spare CPU, so refusals are expected.
		err := p.resizeApp(cpus(0.5 + float64((i+round)%2)/2))
		if err != nil && !strings.Contains(err.Error(), "shared pool") {
			return err
		}
		extra := node.ContainerConfig(fmt.Sprint("extra", round), "busybox", "sleep", "1000")
		if err := p.runContainer(extra); err != nil {
			return err
		}
		if round < 7 {
			_, err := n.RemoveContainer(ctx(p.t), &cri.RemoveContainerRequest{ContainerId: p.ids[extra.GetMetadata().GetName()]})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func TestConcurrentChangesNeverGiveACPUTwoOwners(t *testing.T) {
	first, second, _ := pinOnTwoCPUs(t)
	awaitPinning(t)
	var group errgroup.Group
	pods := []*pod{idlePod(t), idlePod(t), idlePod(t), idlePod(t)}
	for i, p := range pods {
		p.guaranteed(0.5).run()
		group.Go(func() error { return p.resizeAndReplaceContainers(i) })
	}
	require.NoError(t, group.Wait())
	if len(runJSON[picture](t, "cpus").Holders) == 0 {
		require.NoError(t, pods[0].resizeApp(cpus(1)))
	}
	holders := runJSON[picture](t, "cpus").Holders
	require.Len(t, holders, 1)
	for _, p := range pods {
		want := second
		if holders[0].Pod == "default/"+p.config.GetMetadata().GetName() {
			want = first
		}
		p.awaitCPUs("app", want)
		p.awaitCPUs("extra7", second)
	}
}

func TestRemovalOfAPodWhileThePluginConnects(t *testing.T) {
	pinOnTwoCPUs(t)
	for range 3 {
		p := idlePod(t).run()
		restart(t, n.Containerd, syscall.SIGTERM)
		p.remove()
		awaitPinning(t)
	}
}
