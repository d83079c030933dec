package images

import (
	"github.com/checkpoint-restore/go-criu/v7/crit/images/regfile"
	remap "github.com/checkpoint-restore/go-criu/v7/crit/images/remap-file-path"
	"golang.org/x/sys/unix"
)

const remapImage = "remap-fpath.img"

// fileNames returns the names of the regular files, by their IDs.
func (s *Set) fileNames() map[uint32]string {
	names := map[uint32]string{}
	for _, f := range s.files {
		names[f.GetId()] = f.GetReg().GetName()
	}
	return names
}

// Files returns the files that CRIU will open by name, for the caller to edit. links
// maps each temporary hard link that CRIU expects to the deleted name that it replaces.
func (s *Set) Files() (byName []*regfile.RegFileEntry, links map[string]string, err error) {
	remaps, err := read[remap.RemapFilePathEntry](s.dir, remapImage, "REMAP_FPATH")
	if err != nil {
		return nil, nil, err
	}
	names := s.fileNames()
	remapped := map[uint32]bool{}
	links = map[string]string{}
	for _, r := range remaps {
		remapped[r.GetOrigId()] = true
		if r.GetRemapType() == remap.RemapType_LINKED {
			remapped[r.GetRemapId()] = true
			links[names[r.GetRemapId()]] = names[r.GetOrigId()]
		}
	}
	for _, f := range s.files {
		if f.GetReg() != nil && !remapped[f.GetId()] {
			byName = append(byName, f.GetReg())
		}
	}
	return byName, links, nil
}

// Path is one that CRIU opens: for a descriptor, a mapping, a program, or a working or root directory.
type Path struct {
	Name string
	// Kind is the file's S_IFMT bits, or zero if the images do not say.
	Kind uint32
	// Flags are those of open(2).
	Flags uint32
	// IsDeleted says that CRIU makes the name, opens it, and deletes it again.
	IsDeleted bool
}

// Paths lists them, with the temporary hard links.
func (s *Set) Paths() (paths []Path, _ error) {
	remaps, err := read[remap.RemapFilePathEntry](s.dir, remapImage, "REMAP_FPATH")
	if err != nil {
		return nil, err
	}
	isDeleted := map[uint32]bool{}
	for _, r := range remaps {
		isDeleted[r.GetOrigId()] = r.GetRemapType() != remap.RemapType_PROCFS
		if r.GetRemapType() == remap.RemapType_LINKED {
			isDeleted[r.GetRemapId()] = true
		}
	}
	for _, f := range s.files {
		if file := f.GetReg(); file != nil {
			paths = append(paths, Path{Name: file.GetName(), Kind: file.GetMode() & unix.S_IFMT, Flags: file.GetFlags(), IsDeleted: isDeleted[f.GetId()]})
		}
	}
	return paths, nil
}

// ForgetModes keeps CRIU from comparing the modes of the chosen files with the saved ones.
func (s *Set) ForgetModes(isChosen func(name string) bool) {
	for _, f := range s.files {
		if file := f.GetReg(); file != nil && isChosen(file.GetName()) {
			file.Mode = nil
		}
	}
}
