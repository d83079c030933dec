package wrapper

import (
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

func TestIdentityGoesOnlyIntoTheContainersOwnDev(t *testing.T) {
	rootfs := t.TempDir()
	require.NoError(t, os.Symlink("/dev", rootfs+"/devices"))
	own := specs.Mount{Destination: "/dev", Type: "tmpfs"}
	isWritten := func(list ...specs.Mount) bool {
		spec := &specs.Spec{Mounts: list}
		moved, err := mounts.Resolve(spec, rootfs)
		require.NoError(t, err)
		table, err := mounts.NewTable(spec, moved)
		require.NoError(t, err)
		return isOwnTmpfs(table, privateIdentityFile)
	}

	require.True(t, isWritten(own, specs.Mount{Destination: "/dev/shm", Type: "bind"}))
	require.False(t, isWritten(), "the root file system may be saved and shared")
	require.False(t, isWritten(specs.Mount{Destination: "/dev", Type: "tmpfs", Options: []string{"rbind"}}))
	for _, destination := range []string{"/dev", "/dev/", "/tmp/../dev", "/devices", "/dev/cri-shim.json", "/dev/cri-shim.json/below"} {
		require.False(t, isWritten(own, specs.Mount{Destination: destination, Type: "bind", Source: "/dev"}), destination)
	}
}
