//go:build e2e

package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// replaceOnlineCPUs makes the test node's sysfs list other CPUs as online. It returns a function that changes the list.
func replaceOnlineCPUs(t *testing.T, list string) (change func(list string)) {
	fake := t.TempDir() + "/online"
	writeFile(t, fake, list+"\n")
	require.NoError(t, unix.Mount(fake, onlineCPUsFile, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(onlineCPUsFile, unix.MNT_DETACH)) })
	return func(list string) { writeFile(t, fake, list+"\n") }
}

func awaitPinningCheck(t *testing.T, pattern string) {
	t.Helper()
	eventually(t, func() error {
		status := runJSON[doctorReport](t, "doctor").status("cpu-pinning")
		return unless(regexp.MustCompile(pattern).MatchString(status), "doctor says %q", status)
	})
}

func TestPinningGoesOnWhileAReservedCPUIsOffline(t *testing.T) {
	first, second, _ := twoCPUs(t)
	setOnline := replaceOnlineCPUs(t, first)
	serveWith(t, "--cpu-pinning", "--reserved-cpus", second, "--metrics-address", node.MetricsAddress)
	awaitPinning(t)
	warning := "reserved CPUs " + second + " are offline"
	awaitPinningCheck(t, "^warning.*"+warning)
	require.Contains(t, n.Shim.Tail(10), warning)
	require.Contains(t, mustRun(t, node.Binary(), "cpus"), warning)
	require.EqualValues(t, 1, metric(t, "cri_shim_cpu_pinning_degraded"))
	shared := idlePod(t).run()

	setOnline(first + "," + second)
	awaitPinningCheck(t, "connected; CPUs "+first+" are shared")
	require.Zero(t, metric(t, "cri_shim_cpu_pinning_degraded"))
	shared.awaitCPUs("app", first)
}

func TestPinningWaitsForSysfsAndFollowsCPUsThatComeAndGo(t *testing.T) {
	first, second, both := twoCPUs(t)
	setOnline := replaceOnlineCPUs(t, "unreadable")
	serveWith(t, "--cpu-pinning", "--metrics-address", node.MetricsAddress)
	shared := idlePod(t).run()
	pinned := idlePod(t).guaranteed(1).run()
	require.NoError(t, pinned.resize(cpus(1)))
	awaitPinningCheck(t, "^warning.*read the online CPUs")
	require.Contains(t, n.Shim.Tail(10), "read the online CPUs")
	require.EqualValues(t, 1, metric(t, "cri_shim_cpu_pinning_degraded"))
	require.Zero(t, metric(t, "cri_shim_cpu_pinning_up"))

	setOnline(both)
	pinned.awaitCPUs("app", first)
	shared.awaitCPUs("app", second)

	setOnline(second)
	pinned.awaitCPUs("app", second)
	require.Empty(t, runJSON[picture](t, "cpus").Holders)

	setOnline(both)
	pinned.awaitCPUs("app", first)
	require.Equal(t, second, shared.cpus("app"))
}
