// Package images reads a private copy of one container's CRIU images, and edits it
// to replace the old pod's addresses, labels, limits and cgroup with the new pod's.
// CRIU restores what the images say, so checks must read them and not the manifest.
package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/fdinfo"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/inventory"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/pstree"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/vma"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// maxThreads bounds the threads of one container.
const maxThreads = 65536

// IsBulk reports whether an image holds plain data, which may be of any size and
// is never decoded or edited here.
func IsBulk(name string) bool {
	return strings.HasPrefix(name, "pages-") || strings.HasPrefix(name, "ghost-file-") || strings.HasPrefix(name, "tmpfs-")
}

// Set is a directory of images.
type Set struct {
	dir       string
	inventory *inventory.InventoryEntry
	tree      []*pstree.PstreeEntry
	// ids identify the namespaces of the first process. The inventory's RootIds identify
	// those that CRIU ran in, and CRIU restores a namespace only where the two differ.
	ids   *core.TaskKobjIdsEntry
	files []*fdinfo.FileEntry
	// openPages opens a file of pages, given its path in dir.
	openPages func(path string) (*os.File, error)
}

// Open reads the images that describe the container as a whole.
func Open(dir string) (s *Set, err error) {
	s = &Set{dir: dir, openPages: os.Open}
	s.inventory, err = readOne[inventory.InventoryEntry](dir, "inventory.img", "INVENTORY")
	if err != nil {
		return nil, err
	}
	s.tree, err = read[pstree.PstreeEntry](dir, "pstree.img", "PSTREE")
	if err != nil {
		return nil, err
	}
	if len(s.tree) == 0 || s.inventory.GetRootIds() == nil || !s.inventory.GetNsPerId() {
		return nil, errors.New("CRIU's images describe no process")
	}
	s.ids, err = readOne[core.TaskKobjIdsEntry](dir, idsImage(s.tree[0].GetPid()), "IDS")
	if err != nil {
		return nil, err
	}
	s.files, err = read[fdinfo.FileEntry](dir, "files.img", "FILES")
	return s, err
}

// OpenUnedited is Open for a restore that may be tried again. The files and the mounts are as they were at its first call.
func OpenUnedited(dir string) (*Set, error) {
	names, _ := fs.Glob(os.DirFS(dir), "mountpoints-*.img") // The pattern is valid.
	for _, name := range append(names, "files.img") {
		image := filepath.Join(dir, name)
		unedited := image + ".unedited"
		err := os.Link(image, unedited)
		if errors.Is(err, fs.ErrExist) {
			err = errors.Join(remove(dir, name), os.Link(unedited, image))
		}
		if err != nil {
			return nil, err
		}
	}
	return Open(dir)
}

func idsImage(pid uint32) string { return fmt.Sprintf("ids-%d.img", pid) }

// Save writes the edits that were made in memory.
func (s *Set) Save() error {
	return errors.Join(
		write(s.dir, "inventory.img", "INVENTORY", s.inventory),
		write(s.dir, "files.img", "FILES", s.files...),
	)
}

func namespaceIDs(ids *core.TaskKobjIdsEntry) map[specs.LinuxNamespaceType]uint32 {
	return map[specs.LinuxNamespaceType]uint32{
		specs.PIDNamespace:     ids.GetPidNsId(),
		specs.NetworkNamespace: ids.GetNetNsId(),
		specs.IPCNamespace:     ids.GetIpcNsId(),
		specs.UTSNamespace:     ids.GetUtsNsId(),
		specs.MountNamespace:   ids.GetMntNsId(),
		specs.UserNamespace:    ids.GetUserNsId(),
	}
}

// Namespaces says, for each kind, whether the processes had one other than the node's.
// It fails if they differ among themselves, as only the first one's are checked.
func (s *Set) Namespaces() (map[specs.LinuxNamespaceType]bool, error) {
	first := namespaceIDs(s.ids)
	for _, process := range s.tree[1:] {
		all, err := read[core.TaskKobjIdsEntry](s.dir, idsImage(process.GetPid()), "IDS")
		if err != nil {
			return nil, err
		}
		for _, ids := range all {
			for kind, id := range namespaceIDs(ids) {
				// A zombie has no namespaces.
				if id != 0 && id != first[kind] {
					return nil, fmt.Errorf("process %d has a %s namespace of its own", process.GetPid(), kind)
				}
			}
		}
	}
	own := map[specs.LinuxNamespaceType]bool{}
	for kind, id := range namespaceIDs(s.inventory.GetRootIds()) {
		own[kind] = id != first[kind]
	}
	return own, nil
}

// KeepHostname stops CRIU from writing the saved hostname into the new pod.
func (s *Set) KeepHostname() { s.inventory.RootIds.UtsNsId = s.ids.UtsNsId }

// Mounts returns the container's mount table.
func (s *Set) Mounts() ([]*mnt.MntEntry, error) {
	return read[mnt.MntEntry](s.dir, s.mountsImage(), "MNTS")
}

// EditMounts lets edit change the entries of the mount table, and writes it.
func (s *Set) EditMounts(edit func([]*mnt.MntEntry) error) error {
	mounts, err := s.Mounts()
	if err != nil {
		return err
	}
	if err := edit(mounts); err != nil {
		return err
	}
	return write(s.dir, s.mountsImage(), "MNTS", mounts...)
}

func (s *Set) mountsImage() string { return fmt.Sprintf("mountpoints-%d.img", s.ids.GetMntNsId()) }

// memoryAreas returns a process's mappings. A zombie has none.
func (s *Set) memoryAreas(pid uint32) ([]*vma.VmaEntry, error) {
	spaces, err := read[mm.MmEntry](s.dir, fmt.Sprintf("mm-%d.img", pid), "MM")
	if err != nil || len(spaces) == 0 {
		return nil, err
	}
	return spaces[0].GetVmas(), nil
}

// MaxPID returns the highest process or thread ID, as the container sees it.
func (s *Set) MaxPID() (highest uint32) {
	for _, process := range s.tree {
		highest = max(highest, process.GetPid())
		if threads := process.GetThreads(); len(threads) > 1 { // The ID of a zombie's only thread is garbage.
			highest = max(highest, slices.Max(threads))
		}
	}
	return highest
}
