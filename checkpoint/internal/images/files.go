package images

import (
	"github.com/checkpoint-restore/go-criu/v7/crit/images/regfile"
	remap "github.com/checkpoint-restore/go-criu/v7/crit/images/remap-file-path"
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
