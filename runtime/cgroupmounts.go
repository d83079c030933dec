package runtime

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/systemd"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// showOwnCgroups spells out the cgroup v1 mounts of a container to be restored.
// runc would bind those of its own process, and the container would read the
// node's limits instead of its own.
func (c *Call) showOwnCgroups(spec *specs.Spec) error {
	i := slices.IndexFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "cgroup" })
	if i < 0 || cgroups.IsCgroup2UnifiedMode() {
		return nil
	}
	path, err := cgroupPath(spec.Linux.CgroupsPath, c.systemdCgroup)
	if err != nil {
		return err
	}
	hierarchies, err := cgroups.GetCgroupMounts(false)
	if err != nil {
		return err
	}
	original := spec.Mounts[i]
	mounts := []specs.Mount{{Type: "tmpfs", Source: "tmpfs", Destination: original.Destination}}
	for _, h := range hierarchies {
		mounts = append(mounts, specs.Mount{
			Type:        "bind",
			Source:      filepath.Join(h.Mountpoint, path),
			Destination: filepath.Join(original.Destination, filepath.Base(h.Mountpoint)),
			Options:     append([]string{"rbind"}, original.Options...),
		})
	}
	edited := *spec
	edited.Mounts = slices.Replace(slices.Clone(spec.Mounts), i, i+1, mounts...)
	return c.WriteSpec(&edited)
}

// cgroupPath expands the systemd driver's slice:prefix:name.
func cgroupPath(path string, isSystemd bool) (string, error) {
	parts := strings.Split(path, ":")
	if !isSystemd || len(parts) != 3 {
		return path, nil
	}
	slice, err := systemd.ExpandSlice(cmp.Or(parts[0], "system.slice"))
	return filepath.Join(slice, parts[1]+"-"+parts[2]+".scope"), err
}
