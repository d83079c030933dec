package images

import (
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
	remap "github.com/checkpoint-restore/go-criu/v7/crit/images/remap-file-path"
)

// ReopenDeleted has CRIU open the chosen deleted files by their names, where it would make them anew from the checkpoint.
func (s *Set) ReopenDeleted(isChosen func(name string) bool) error {
	remaps, err := read[remap.RemapFilePathEntry](s.dir, remapImage, "REMAP_FPATH")
	if err != nil || len(remaps) == 0 {
		return err
	}
	names := s.fileNames()
	remaps = slices.DeleteFunc(remaps, func(r *remap.RemapFilePathEntry) bool {
		return r.GetRemapType() == remap.RemapType_GHOST && isChosen(names[r.GetOrigId()])
	})
	return write(s.dir, remapImage, "REMAP_FPATH", remaps...)
}

// BindPresentSources is for a mount of a file that was replaced on the node afterwards, as kubelet does with
// a ConfigMap's subPath. CRIU would create and delete the mount's source, which in a clone is the new pod's file.
func (s *Set) BindPresentSources() error {
	return s.EditMounts(func(mounts []*mnt.MntEntry) error {
		for _, m := range mounts {
			if m.GetExtKey() != "" {
				m.Deleted = nil
			}
		}
		return nil
	})
}
