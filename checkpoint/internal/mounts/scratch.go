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

// Scratch is a volume that is created and deleted with its pod, and so is saved with it.
type Scratch struct {
	Kind Kind
	Name string
	Dir  string
}

// Owner identifies the container that has a mount.
type Owner struct {
	PodID       string
	PodUID      string
	ContainerID string
}

// SplitAtPodDir returns two empty strings unless a path is within kubelet's directory of the pod.
func (o Owner) SplitAtPodDir(path string) (podDir, rest string) {
	root, rest, isWithin := strings.Cut(path, "/pods/"+o.PodUID+"/")
	if !isWithin {
		return "", ""
	}
	return root + "/pods/" + o.PodUID, rest
}

// Scratch reports whether a mount shows scratch space of the owner's own pod.
func (o Owner) Scratch(m specs.Mount) (Scratch, bool) {
	if !IsBind(m) {
		return Scratch{}, false
	}
	dir := path.Clean(m.Source)
	if strings.HasSuffix(dir, "/sandboxes/"+o.PodID+"/shm") {
		return Scratch{Kind: Shm, Name: string(Shm), Dir: dir}, true
	}
	// containerd makes one of these for each VOLUME of the image.
	if strings.HasSuffix(path.Dir(dir), "/containers/"+o.ContainerID+"/volumes") {
		return Scratch{Kind: ImageVolume, Name: m.Destination, Dir: dir}, true
	}
	if podDir, volume, ok := parseSubPath(dir); ok {
		dir = path.Join(podDir, "volumes", EmptyDirs, volume)
	}
	match := emptyDirPath.FindStringSubmatch(dir)
	if match == nil {
		return Scratch{}, false
	}
	podUID, volume := match[1], match[2]
	if podUID != "" && podUID != o.PodUID {
		return Scratch{}, false
	}
	info, err := os.Stat(dir)
	return Scratch{Kind: EmptyDir, Name: volume, Dir: dir}, err == nil && info.IsDir()
}

// parseSubPath recognizes the place where kubelet binds a subPath of a volume.
func parseSubPath(source string) (podDir, volume string, ok bool) {
	match := subPath.FindStringSubmatch(source)
	if match == nil {
		return "", "", false
	}
	return match[1], match[2], true
}

// IsWrittenPerPod reports whether a mount shows files that every pod gets afresh, so
// that a restored process is meant to see new contents there.
func IsWrittenPerPod(m specs.Mount) bool {
	switch m.Destination {
	case "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/dev/termination-log":
		return true
	}
	return IsProjected(m)
}

// IsProjected reports whether a mount shows a volume that only kubelet writes, such as a Secret's.
func IsProjected(m specs.Mount) bool {
	if podDir, volume, ok := parseSubPath(m.Source); ok {
		return slices.ContainsFunc(projections, func(kind string) bool {
			_, err := os.Stat(path.Join(podDir, "volumes", kind, volume))
			return err == nil
		})
	}
	return slices.Contains(projections, path.Base(path.Dir(m.Source)))
}

// version is the directory in which kubelet writes one version of a projected volume.
var version = regexp.MustCompile(`/\.\.\d{4}(_\d\d){5}\.\d+(/|$)`)

// CurrentVersion returns a path through the symlink ..data, which leads to the current version in every pod.
func CurrentVersion(name string) string { return version.ReplaceAllString(name, "/..data$2") }
