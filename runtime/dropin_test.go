package runtime

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/require"
)

func writeFiles(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return filepath.Join(dir, "config.toml")
}

func twinsOf(t *testing.T, path string) (int, table) {
	dropIn, err := NewDropIn(path, "/usr/bin/cri-shim", "/odd state/dir")
	require.NoError(t, err)
	var file configFile
	require.NoError(t, toml.Unmarshal(dropIn.TOML, &file))
	return file.Version, file.Plugins.child(criPlugin(file.Version), "containerd", "runtimes")
}

func TestDropInWithoutAConfigurationFile(t *testing.T) {
	version, twins := twinsOf(t, writeFiles(t, nil))
	require.Equal(t, 3, version)
	options := twins.child("runc.cri-shim", "options")
	require.Equal(t, "/usr/bin/cri-shim", options.text("BinaryName"))
	root, ok := parseTwinRoot(options.text("Root") + "/k8s.io")
	require.True(t, ok)
	require.Equal(t, twinRoot{"runc", "/odd state/dir", ""}, root)
}

func TestDropInCopiesEachRuncHandler(t *testing.T) {
	path := writeFiles(t, map[string]string{
		"config.toml": `version = 2
			imports = ["conf.d/*.toml", "config.toml"]
			[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
			runc = { cgroup_writable = true, options = { SystemdCgroup = false, IoUid = 7 } }
			kata = { runtime_type = "io.containerd.kata.v2" }
			crun = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "crun" } }`,
		"conf.d/more.toml": `version = 2
			[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
			runc = { options = { SystemdCgroup = true } }
			new = { runtime_type = "io.containerd.runc.v2", options = { binaryname = "/opt/runc-1.5" } }`,
	})
	version, twins := twinsOf(t, path)
	require.Equal(t, 2, version)
	require.Len(t, twins, 2)
	require.Equal(t, true, twins.child("runc.cri-shim")["cgroup_writable"])
	require.Equal(t, table{"SystemdCgroup": true, "IoUid": int64(7)}, twins.child("runc.cri-shim", "options").without("BinaryName", "Root"))
	root, _ := parseTwinRoot(twins.child("new.cri-shim", "options").text("Root"))
	require.Equal(t, "/opt/runc-1.5", root.runc)

	// With the drop-in in place, the result is the same.
	dropIn, err := NewDropIn(path, "/somewhere/else", "/state")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "conf.d/cri-shim.toml"), dropIn.TOML, 0o644))
	_, again := twinsOf(t, path)
	require.Equal(t, twins, again)
}

func TestDropInNamesABadLine(t *testing.T) {
	_, err := NewDropIn(writeFiles(t, map[string]string{"config.toml": "version = 3\n[plugins\n"}), "/bin/cri-shim", "/state")
	require.ErrorContains(t, err, "config.toml:2")
}

func TestParseCall(t *testing.T) {
	root, err := twinRoot{"/opt/runc", "/state", ""}.path()
	require.NoError(t, err)
	args := []string{"--root", root + "/k8s.io", "--log", "/b/log.json", "--log-format", "json", "--systemd-cgroup", "create", "--bundle", "/b", "--pid-file", "/b/pid", "abc"}
	require.True(t, IsRuncCall(args))
	call, err := ParseCall(args)
	require.NoError(t, err)
	require.Equal(t, Runc{"/opt/runc", root + "/k8s.io", true}, call.Runc)
	require.Equal(t, []string{"/state", "create", "abc", "/b"}, []string{call.StateDir, call.Command, call.ID, call.Bundle()})

	for _, bad := range [][]string{{"--root"}, {"--root", root}, {"--root", "/run/runc", "list"}} {
		_, err := ParseCall(bad)
		require.Error(t, err, bad)
	}
	require.False(t, IsRuncCall([]string{"serve", "--root"}))
}
