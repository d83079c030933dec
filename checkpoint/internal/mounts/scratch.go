package mounts

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// EmptyDirs is the directory in which kubelet keeps a pod's emptyDir volumes.
const EmptyDirs = "kubernetes.io~empty-dir"

// The CRI does not say what kind a volume is; only the shape of its path does.
var (
	emptyDirPath = regexp.MustCompile(`(?:/pods/([^/]+)/volumes)?/` + EmptyDirs + `/([^/]+)$`)
	subPath      = regexp.MustCompile(`^(.*/pods/[^/]+)/volume-subpaths/([^/]+)/[^/]+/\d+$`)
	projections  = []string{"kubernetes.io~projected", "kubernetes.io~secret", "kubernetes.io~configmap", "kubernetes.io~downward-api"}
)

// Kind is a kind of scratch space.
type Kind string

// The kinds of scratch space.
const (
	Shm         Kind = "/dev/shm"
	EmptyDir    Kind = "emptyDir"
	ImageVolume Kind = "image volume"
)

// Scratch is a volume that lives and dies with its pod, and so is saved with it.
type Scratch struct {
	Kind Kind
	Name string
	Dir  string
}

// Owner identifies the container that has a mount.
type Owner struct{ PodID, PodUID, ContainerID string }

// Scratch reports whether a mount shows scratch space of the owner's own pod.
func (o Owner) Scratch(m specs.Mount) (Scratch, bool) {
	if !IsBind(m) {
		return Scratch{}, false
	}
	dir := path.Clean(m.Source)
	if strings.HasSuffix(dir, "/sandboxes/"+o.PodID+"/shm") {
		return Scratch{Shm, string(Shm), dir}, true
	}
	// containerd makes one of these for each VOLUME of the image.
	if strings.HasSuffix(path.Dir(dir), "/containers/"+o.ContainerID+"/volumes") {
		return Scratch{ImageVolume, m.Destination, dir}, true
	}
	if match := subPath.FindStringSubmatch(dir); match != nil {
		dir = path.Join(match[1], "volumes", EmptyDirs, match[2])
	}
	match := emptyDirPath.FindStringSubmatch(dir)
	if match == nil || match[1] != "" && match[1] != o.PodUID {
		return Scratch{}, false
	}
	info, err := os.Stat(dir)
	return Scratch{EmptyDir, match[2], dir}, err == nil && info.IsDir()
}

// IsRenewed reports whether a mount shows files that every pod gets afresh, so
// that a restored process is meant to see new contents there.
func IsRenewed(m specs.Mount) bool {
	switch m.Destination {
	case "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/dev/termination-log":
		return true
	}
	if match := subPath.FindStringSubmatch(m.Source); match != nil {
		return slices.ContainsFunc(projections, func(kind string) bool {
			_, err := os.Stat(path.Join(match[1], "volumes", kind, match[2]))
			return err == nil
		})
	}
	return slices.Contains(projections, path.Base(path.Dir(m.Source)))
}
