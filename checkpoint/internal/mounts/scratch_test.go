package mounts

import (
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
)

func TestOnlyThePodsOwnSpaceIsScratch(t *testing.T) {
	pods := t.TempDir() + "/pods"
	mine := pods + "/uid/volumes/" + EmptyDirs + "/tmp"
	for _, dir := range []string{mine, pods + "/other/volumes/" + EmptyDirs + "/tmp"} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
	}
	owner := Owner{PodID: "sandbox", PodUID: "uid", ContainerID: "ctr"}
	for source, want := range map[string]string{
		mine:                                          mine,
		pods + "/uid/volume-subpaths/tmp/app/0":       mine,
		pods + "/uid/volume-subpaths/pvc/app/0":       "",
		pods + "/other/volumes/" + EmptyDirs + "/tmp": "",
		pods + "/uid/volumes/kubernetes.io~csi/pvc":   "",
		"/run/cri/sandboxes/sandbox/shm":              "/run/cri/sandboxes/sandbox/shm",
		"/run/cri/sandboxes/another/shm":              "",
		"/dev/shm":                                    "",
	} {
		scratch, ok := owner.Scratch(specs.Mount{Type: "bind", Source: source})
		require.Equal(t, want != "", ok, source)
		if ok {
			require.Equal(t, want, scratch.Dir)
		}
	}
}
