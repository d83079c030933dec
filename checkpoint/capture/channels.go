package capture

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/finding"
)

// maxSearchedNames bounds the names that are looked at in a volume. A listing has no more either.
const maxSearchedNames = 200_000

// noteChannels adds each way off the network by which the saved containers may have talked to one that starts cold. Nothing shows whether they did.
// With isAnyProgram, that container may also be a client of theirs or share their memory, as no injected one does.
func (c *capture) noteChannels(isAnyProgram bool) {
	if len(c.source.sidecars) == 0 {
		return
	}
	for _, volume := range c.source.volumes {
		if volume.saved.Sidecar == "" {
			continue
		}
		isSharedMemory := isAnyProgram && volume.saved.Name == string(mounts.Shm)
		if name := findFile(volume.dir, func(kind fs.FileMode) bool {
			return kind == fs.ModeSocket || kind == fs.ModeNamedPipe || isSharedMemory && kind.IsRegular()
		}); name != "" {
			c.seen.add("", finding.Finding{Kind: finding.Volume, Name: volume.saved.Name, Cause: fmt.Sprintf(
				"it may have talked to container %q, which starts cold, through %.100q in volume %q", volume.saved.Sidecar, name, volume.saved.Name)})
		}
	}

	switch name, err := c.source.findAbstractSocket(isAnyProgram); {
	case err != nil:
		c.seen.add("", finding.Finding{Kind: finding.Connection, Name: finding.AbstractSockets, Cause: fmt.Sprintf("its Unix sockets cannot be listed: %v", err)})
	case name != "":
		c.seen.add("", finding.Finding{Kind: finding.Connection, Name: finding.AbstractSockets, Cause: fmt.Sprintf(
			"it may have talked to a container that starts cold through the abstract socket %.100q", name)})
	}
}

// findFile returns the name of one in a volume, or "".
func findFile(dir string, isWanted func(kind fs.FileMode) bool) (found string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ""
	}
	defer root.Close()
	seen := 0
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error { // It fails nowhere.
		if err == nil && isWanted(entry.Type()) {
			found = name
		}
		if seen++; found != "" || seen > maxSearchedNames {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// findAbstractSocket returns the name of one in the pod's network, or "". Those of the saved containers count only withOwn.
func (src *source) findAbstractSocket(withOwn bool) (string, error) {
	isOwn := map[string]bool{}
	for _, held := range src.held() {
		for _, socket := range held.Sockets {
			if socket.Unix != nil {
				isOwn[socket.Unix.Name] = true
			}
		}
	}
	names, err := holdings.AbstractNames(src.containers[0].info.Pid)
	for _, name := range names {
		if withOwn || !isOwn[name] {
			return "@" + strings.TrimRight(name[1:], "\x00"), nil
		}
	}
	return "", err
}
