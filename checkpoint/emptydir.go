package checkpoint

import (
	"path/filepath"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// EmptyDirName returns the name of the emptyDir that a host path is, if it is one.
func EmptyDirName(hostPath string) (string, bool) {
	dir, name := filepath.Split(filepath.Clean(hostPath))
	return name, filepath.Base(dir) == mounts.EmptyDirs && filepath.IsLocal(name)
}

// EmptyDirPath returns where kubelet would keep an emptyDir, given the pod's directory.
func EmptyDirPath(podDir, name string) string {
	return filepath.Join(podDir, "volumes", mounts.EmptyDirs, name)
}
