//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func runJSON[T any](t testing.TB, args ...string) (result T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(mustRun(t, node.Binary(), append(args, "-o", "json")...)), &result))
	return result
}

func TestCheckpointAndRestoreCommands(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.container("app").Envs = []*cri.KeyValue{{Key: "PASSWORD", Value: []byte("hunter2")}}
	source.security("app").Capabilities = &cri.Capability{AddCapabilities: []string{"SYS_PTRACE"}}
	source.mount("app", source.volume("empty-dir", "tmp"), "/tmp")
	hostDir := source.mount("app", t.TempDir(), "/data").HostPath
	source.run().eval("app", "kept = open('/tmp/file', 'w+'); kept.write('data'); kept.flush()")

	dir := t.TempDir() + "/a new \"directory\""
	saved := runJSON[struct {
		SizeBytes                   int
		FrozenSeconds, TotalSeconds float64
	}](t, "checkpoint", "default/"+source.config.GetMetadata().GetName(), "--output", dir)
	require.Greater(t, saved.SizeBytes, 1<<20)
	require.Positive(t, saved.FrozenSeconds)
	require.Greater(t, saved.TotalSeconds, saved.FrozenSeconds)

	shown, err := command(t, node.Binary(), "restore", dir)
	require.ErrorContains(t, err, "--allow-host-mounts --allow-privileges")
	require.Contains(t, shown, hostDir)
	require.Contains(t, shown, "capability SYS_PTRACE")
	require.NotContains(t, shown, "hunter2")
	_, err = command(t, node.Binary(), "restore", dir, "--allow-host-mounts")
	require.ErrorContains(t, err, "--allow-privileges")

	restored := runJSON[struct{ Result struct{ PodID string } }](t, "restore", dir, "--name", "copy", "--allow-host-mounts", "--allow-privileges")
	clone := source.clone()
	clone.adopt(restored.Result.PodID)
	clone.expect("app", "socket.gethostname(), os.pread(kept.fileno(), 9, 0)", "('copy', b'data')")
}

func TestCheckpointCommandFindsItsPod(t *testing.T) {
	t.Parallel()
	one, two := idlePod(t), idlePod(t)
	two.config.Metadata.Name, two.config.Metadata.Namespace = one.config.GetMetadata().GetName(), "other"
	one.run()
	two.run()
	name := one.config.GetMetadata().GetName()
	for word, args := range map[string][]string{
		"use namespace/name": {name, "--output", t.TempDir()},
		"no running pod":     {"nonesuch", "--output", t.TempDir()},
		"--output DIR":       {one.id},
		"runs no container":  {one.id, "-c", "nonesuch", "--output", t.TempDir()},
		"cannot reach":       {one.id, "--output", t.TempDir(), "--endpoint", "/run/absent.sock"},
		"not cri-shim's":     {one.id, "--output", t.TempDir(), "--endpoint", node.ContainerdSocket},
	} {
		_, err := command(t, node.Binary(), append([]string{"checkpoint"}, args...)...)
		require.ErrorContains(t, err, word)
	}
	onTerminal := mustRun(t, "script", "-qec", node.Binary()+" checkpoint other/"+name+" --output "+t.TempDir(), "/dev/null")
	require.Contains(t, onTerminal, "saving other/"+name)
	require.Contains(t, onTerminal, "frozen time")
}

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

func TestDoctor(t *testing.T) {
	report := runJSON[doctorReport](t, "doctor")
	require.True(t, report.Healthy)
	for _, name := range []string{"containerd", "cri-shim", "drop-in", "kubelet", "runc", "criu", "criu-dump", "kernel", "cgroups", "nri"} {
		require.Regexp(t, "^ok", report.status(name), name)
	}

	// A CRIU that starts and cannot dump, as 4.1 does on Linux 7.1.
	bin := t.TempDir()
	writeFile(t, bin+"/criu", "#!/bin/sh\n[ $1 != dump ] && echo Version: 4.1.1\n")
	require.NoError(t, os.Chmod(bin+"/criu", 0o755))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	out, err := command(t, node.Binary(), "doctor")
	require.Error(t, err)
	require.Contains(t, out, "yes  forwarding")
	require.Contains(t, out, "no   checkpoint and restore: see criu-dump")
}
