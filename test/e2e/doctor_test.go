//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

type doctorReport struct {
	Healthy  bool
	Checks   []struct{ Name, Status, Detail string }
	Features []struct {
		Name  string
		Works bool
	}
}

func (r doctorReport) status(name string) string {
	for _, c := range r.Checks {
		if c.Name == name {
			return c.Status + ": " + c.Detail
		}
	}
	return ""
}

// selfTestLeftovers lists the files, cgroups, mounts and processes of doctor's throwaway container.
func selfTestLeftovers(t *testing.T) []string {
	const name = "cri-shim-selftest"
	var found []string
	for _, dir := range []string{"/run", "/sys/fs/cgroup", "/sys/fs/cgroup/*"} {
		paths, err := filepath.Glob(dir + "/" + name + "*")
		require.NoError(t, err)
		found = append(found, paths...)
	}
	for mount := range strings.Lines(readFile(t, "/proc/self/mountinfo")) {
		if strings.Contains(mount, name) {
			found = append(found, mount)
		}
	}
	procs, err := procfs.AllProcs()
	require.NoError(t, err)
	for _, p := range procs {
		args, _ := p.CmdLine() // A process that has just gone has none.
		line := strings.Join(args, " ")
		if strings.Contains(line, name) {
			found = append(found, line)
		}
	}
	return found
}

// interceptCRIU has a script run before the real CRIU, in doctor's "dump" or "restore".
func interceptCRIU(t *testing.T, job, script string) {
	wrapper := fmt.Sprintf("if [[ $CRIU_CONFIG_FILE == */%s/* ]]; then %s; fi\nexec %s \"$@\"", job, script, node.Tool("criu", "criu"))
	t.Setenv("PATH", pathWithScript(t, "criu", wrapper))
}

func TestDoctor(t *testing.T) {
	report := runJSON[doctorReport](t, "doctor")
	require.True(t, report.Healthy)
	for _, name := range []string{"containerd", "cri-shim", "drop-in", "frozen", "kubelet", "criu", "kernel", "cgroups", "nri"} {
		require.Regexp(t, "^ok", report.status(name), name)
	}
	if node.RuncVersion() == "1.2" {
		require.Regexp(t, "^warning: .* upgrade to 1.5.3", report.status("runc"))
	} else {
		require.Regexp(t, "^ok", report.status("runc"))
	}
	require.Equal(t, "ok: saved and restored a TCP server through runc", report.status("criu-dump"))
	require.Empty(t, selfTestLeftovers(t))
}

func TestDoctorFindsACRIUThatCannotSaveOrRestore(t *testing.T) {
	for job, word := range map[string]string{"dump": "save a test server", "restore": "restore a test server"} {
		t.Run(job, func(t *testing.T) {
			// The real CRIU then gives its version, and fails at its work.
			interceptCRIU(t, job, `echo 'libdir /absent' >>"$CRIU_CONFIG_FILE"`)
			out, err := command(t, node.Binary(), "doctor")
			require.Error(t, err)
			require.Contains(t, out, word)
			require.Contains(t, out, "Unable to open directory /absent")
			require.NotContains(t, out, "run `cri-shim doctor`")
			require.Contains(t, out, "yes  forwarding")
			require.Contains(t, out, "no   checkpoint and restore: see criu-dump")
			require.Empty(t, selfTestLeftovers(t))
		})
	}
}

func TestDoctorTriesEveryHandlersRunc(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "runc-without-restore")
	script := fmt.Sprintf("#!/bin/bash\n[[ \" $* \" != *' restore '* ]] && exec %s/runc \"$@\"\n", node.RuncDir())
	require.NoError(t, os.WriteFile(broken, []byte(script), 0o755))
	handler := filepath.Join(filepath.Dir(node.DropIn), "broken.toml")
	writeFile(t, handler, fmt.Sprintf(`version = 3
		[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.broken]
		runtime_type = "io.containerd.runc.v2"
		options = { BinaryName = %q }`, broken))
	reload := func() {
		require.NoError(t, n.WriteDropIn(ctx(t)))
		restart(t, n.Containerd, syscall.SIGTERM)
	}
	t.Cleanup(func() {
		require.NoError(t, os.Remove(handler))
		reload()
	})
	reload()

	out, err := command(t, node.Binary(), "doctor", "-o", "json")
	require.Error(t, err)
	var report doctorReport
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	require.Equal(t, "ok: loaded and current for broken, runc, second", report.status("drop-in"))
	require.Contains(t, report.status("criu-dump"), "failed: through "+broken+": restore a test server")
}

// signalDoctor sends doctor a signal just as CRIU is about to do a job, and waits for it to end.
func signalDoctor(t *testing.T, job string, signal syscall.Signal) {
	dir := t.TempDir()
	interceptCRIU(t, job, fmt.Sprintf("touch %s/reached; while [ -e %[1]s/wait ]; do sleep 0.02; done", dir))
	writeFile(t, dir+"/wait", "")
	doctor := exec.CommandContext(ctx(t), node.Binary(), "doctor")
	require.NoError(t, doctor.Start())
	eventually(t, func() error {
		_, err := os.Stat(dir + "/reached")
		return err
	})
	require.NotEmpty(t, selfTestLeftovers(t))
	require.NoError(t, doctor.Process.Signal(signal))
	require.NoError(t, os.Remove(dir+"/wait"))
	require.Error(t, doctor.Wait())
}

func TestInterruptedDoctorLeavesNothing(t *testing.T) {
	for _, job := range []string{"dump", "restore"} {
		t.Run(job, func(t *testing.T) {
			signalDoctor(t, job, syscall.SIGINT)
			require.Empty(t, selfTestLeftovers(t))
		})
	}
}

func TestDoctorCleansUpAfterAKilledOne(t *testing.T) {
	for _, job := range []string{"dump", "restore"} {
		t.Run(job, func(t *testing.T) {
			signalDoctor(t, job, syscall.SIGKILL)
			require.NotEmpty(t, selfTestLeftovers(t))
			mustRun(t, node.Binary(), "doctor")
			require.Empty(t, selfTestLeftovers(t))
		})
	}
}

func TestDoctorListsFrozenPods(t *testing.T) {
	bystander := idlePod(t).run()
	p := newPod(t, "app", "sidecar").run()
	var cgroups []runtime.Cgroup
	for _, id := range p.ids {
		ctr, err := n.InspectContainer(ctx(t), id)
		require.NoError(t, err)
		cgroup, err := runtime.FindCgroup(id, ctr.Pid)
		require.NoError(t, err)
		require.NoError(t, cgroup.Freeze())
		t.Cleanup(func() { require.NoError(t, cgroup.Thaw()) })
		cgroups = append(cgroups, cgroup)
	}

	finding := runJSON[doctorReport](t, "doctor").status("frozen")
	require.Contains(t, finding, `warning: "default/`+p.config.GetMetadata().GetName()+`"; `)
	require.NotContains(t, finding, bystander.config.GetMetadata().GetName())

	_, remedy, _ := strings.Cut(strings.TrimSuffix(finding, "`"), "`")
	mustRun(t, "sh", "-ec", remedy)
	p.expect("app", "1 + 1", "2")
	p.expect("sidecar", "1 + 1", "2")
	require.Equal(t, "ok: no pod is frozen", runJSON[doctorReport](t, "doctor").status("frozen"))

	p.remove()
	frozen, err := cgroups[0].IsFrozen()
	require.NoError(t, err)
	require.False(t, frozen, "a cgroup that is gone is not frozen")
}
