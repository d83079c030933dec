package capture

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// location is where a file lies in its file system, whichever bind mount leads to it. kubelet makes one for each subPath of each container.
type location struct {
	major, minor int
	path         string
}

func locate(nodeMounts []*mountinfo.Info, name string) (found location, err error) {
	name, err = filepath.EvalSymlinks(name)
	longest := 0
	for _, m := range nodeMounts {
		// A later mount covers an earlier one at the same place.
		if rest, isWithin := within(m.Mountpoint, name); isWithin && len(m.Mountpoint) >= longest {
			longest = len(m.Mountpoint)
			found = location{major: m.Major, minor: m.Minor, path: path.Join(m.Root, rest)}
		}
	}
	return found, err
}

// pathFrom reports whether l is dir or lies under it.
func (l location) pathFrom(dir location) (string, bool) {
	rest, isWithin := within(dir.path, l.path)
	return rest, isWithin && l.major == dir.major && l.minor == dir.minor
}

func within(dir, name string) (rest string, _ bool) {
	rest, isWithin := strings.CutPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
	return path.Join(".", rest), isWithin
}
