//go:build e2e && units

package e2e

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// test/vm/units.sh runs these in the guest, where cri-shim is installed from its
// .deb and runs under its own units.

const (
	keptCheckpoint        = "/var/lib/kept"
	interruptedCheckpoint = "/var/lib/cut"
)

func property(t *testing.T, name string) string {
	return strings.TrimSpace(mustRun(t, "systemctl", "show", "--value", "--property", name, "cri-shim"))
}

// samePodEveryBoot has a fixed port, so that its command equals the one saved before a reboot.
func samePodEveryBoot(t *testing.T) *pod {
	p := newPod(t)
	p.add("app", "python", "python3", "-u", "-c", agentSource, "7000")
	return p
}

func TestUnitsRoundTripAndPackage(t *testing.T) {
	require.Equal(t, mustRun(t, "/payload/bin/cri-shim", "version"), mustRun(t, "/usr/bin/cri-shim", "version"))
	require.Equal(t, "-999\n", readFile(t, "/proc/"+property(t, "MainPID")+"/oom_score_adj"))
	source := samePodEveryBoot(t).run()
	source.eval("app", "kept = 42")
	require.NoError(t, errors.Join(os.Mkdir(keptCheckpoint, 0o700), source.tryCheckpoint(keptCheckpoint)))
	clone := source.clone().restore(keptCheckpoint)

	_, err := command(t, "dpkg", "--remove", "cri-shim")
	require.ErrorContains(t, err, clone.config.GetMetadata().GetName())
	before := property(t, "MainPID")
	mustRun(t, "dpkg", "--install", "/payload/bin/cri-shim.deb")
	require.NotEqual(t, before, property(t, "MainPID"), "an upgrade restarts the service")
	clone.expect("app", "kept", "42")
	require.NotEmpty(t, property(t, "WatchdogTimestamp"))
}

func TestUnitsHoldCallsAndThawHoweverTheServiceEnds(t *testing.T) {
	p := samePodEveryBoot(t).run()
	client := p.connectEcho("app")
	held := p.holdCheckpoint("app")
	// With no restart to rely on, only ExecStopPost can thaw the pod.
	writeFile(t, "/run/systemd/system/cri-shim.service.d/once.conf", "[Service]\nRestart=no\nExecStartPre=/bin/sh -c 'until [ -e /run/go ]; do sleep 1; done'\nTimeoutStartSec=600\n")
	mustRun(t, "systemctl", "daemon-reload")
	mustRun(t, "systemctl", "kill", "--kill-whom=main", "--signal=KILL", "cri-shim")
	require.Error(t, held.finish())
	client.requireAlive(t)
	eventually(t, func() error { return unless(len(leftoverState()) == 0, "left: %v", leftoverState()) })
	requireEmpty(t, held.dir)

	call := startSession(t, "crictl", crictlFlags("version")...)
	time.Sleep(5 * time.Second)
	writeFile(t, "/run/go", "")
	call.await("containerd")
	p.requireRunning()
}

func TestAfterReboot(t *testing.T) {
	clone := samePodEveryBoot(t).restore(keptCheckpoint)
	clone.expect("app", "kept", "42")
	require.NoError(t, os.Mkdir(interruptedCheckpoint, 0o700))
	clone.holdCheckpointAt("app", interruptedCheckpoint, 0.1)
	syscall.Sync() // So that there is something to clean up.
	t.Log("cutting the power")
	writeFile(t, "/proc/sysrq-trigger", "b")
}

func TestAfterPowerCut(t *testing.T) {
	requireEmpty(t, interruptedCheckpoint)
	require.Empty(t, leftoverState())
	require.Contains(t, n.Shim.Log(), "undoing an interrupted checkpoint")
	clone := samePodEveryBoot(t).restore(keptCheckpoint)
	clone.expect("app", "kept", "42")
	clone.remove()
	mustRun(t, "dpkg", "--remove", "cri-shim")
	require.NoFileExists(t, "/usr/bin/cri-shim")
	n.Client = n.Direct // For the clean-up.
}
