//go:build e2e && vm

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Each of these needs the machine that test/vm/numa.sh gives it.

func (p *pod) awaitPlace(container, cpus, mems string) {
	p.t.Helper()
	p.awaitCPUs(container, cpus)
	require.Equal(p.t, mems, p.allowed(container, "Mems_allowed_list"))
}

// The guest has two nodes of two cores of two threads.
func TestNUMATwoNodes(t *testing.T) {
	serveWith(t, "--cpu-pinning", "--reserved-cpus", "0", "--cpu-policy", "single-numa-node", "--full-cores-only")
	awaitPinning(t)
	shared := idlePod(t).run()
	shared.awaitPlace("app", "1-7", "0-1")
	small := idlePod(t).guaranteed(2).run()
	small.awaitPlace("app", "2-3", "0")
	growing := idlePod(t).guaranteed(2).run()
	growing.awaitPlace("app", "4-5", "1")
	require.ErrorContains(t, growing.resizeApp(cpus(3)), "whole cores")
	require.ErrorContains(t, small.resizeApp(cpus(4)), "single-numa-node")

	require.NoError(t, growing.resizeApp(cpus(4)))
	growing.awaitPlace("app", "4-7", "1")
	shared.awaitPlace("app", "1", "0-1")
	dir := small.checkpoint()
	growing.remove()
	small.clone().guaranteed(4).restore(dir).awaitPlace("app", "4-7", "1")
}

func TestNUMATwoNodesOfWhichOneHasHugePages(t *testing.T) {
	const pool = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
	serveWith(t, "--cpu-pinning", "--reserved-cpus", "0", "--cpu-policy", "single-numa-node")
	awaitPinning(t)
	writeFile(t, pool, "4")
	t.Cleanup(func() { writeFile(t, pool, "0") })
	withHugePages := func() *pod {
		p := idlePod(t).guaranteed(2)
		p.container("app").Linux.Resources.HugepageLimits = []*cri.HugepageLimit{{PageSize: "2MB", Limit: 6 << 20}}
		return p
	}
	withHugePages().run().awaitPlace("app", "4-5", "1")

	second := withHugePages()
	require.NoError(t, second.runSandbox())
	require.ErrorContains(t, second.runContainer(second.container("app")), "huge pages")
}

// The guest has twelve nodes of one CPU, of which each three are close.
func TestNUMATwelveNodes(t *testing.T) {
	serveWith(t, "--cpu-pinning", "--reserved-cpus", "0", "--cpu-policy", "restricted")
	awaitPinning(t)
	shared := idlePod(t).run()
	idlePod(t).guaranteed(3).run().awaitPlace("app", "3-5", "3-5")

	scoped := idlePod(t)
	scoped.add("helper", "busybox", "sleep", "10000")
	scoped.guaranteed(0.5).container("app").Linux.Resources = cpus(1)
	scoped.config.Linux.Resources = cpus(3)
	scoped.config.Annotations = map[string]string{"cri-shim/cpu-scope": "pod"}
	scoped.run().awaitPlace("app", "6", "6-8")
	scoped.awaitPlace("helper", "7-8", "6-8")
	require.NoError(t, scoped.resize(cpus(6)))
	scoped.awaitPlace("helper", "7-11", "6-11")
	shared.awaitPlace("app", "1-2", "0-11")
}
