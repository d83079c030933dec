package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
)

// boundNames lists the names in an emptyDir that kubelet has bound for a subPath,
// which it does before it creates the container.
func boundNames(dir string) (names []string, _ error) {
	if filepath.Base(filepath.Dir(dir)) != mounts.EmptyDirs {
		return nil, nil
	}
	// The emptyDir is POD/volumes/KIND/NAME, and its binds are below POD/volume-subpaths/NAME.
	bindsDir, err := filepath.EvalSymlinks(filepath.Join(dir, "../../../volume-subpaths", filepath.Base(dir)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	binds, err := mountinfo.GetMounts(mountinfo.PrefixFilter(bindsDir))
	if err != nil {
		return nil, err
	}
	for _, bind := range binds {
		if name, ok := nameIn(dir, bind); ok {
			names = append(names, name)
		}
	}
	return names, nil
}

// nameIn finds what a bind shows. Its root is a path from the top of the file system, which ends with that name.
func nameIn(dir string, bind *mountinfo.Info) (string, bool) {
	shown, err := os.Stat(bind.Mountpoint)
	if err != nil {
		return "", false
	}
	for name := strings.TrimPrefix(bind.Root, "/"); name != ""; _, name, _ = strings.Cut(name, "/") {
		if found, err := os.Lstat(filepath.Join(dir, name)); err == nil && os.SameFile(found, shown) {
			return name, true
		}
	}
	return "", false
}
