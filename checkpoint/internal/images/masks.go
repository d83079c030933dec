package images

import (
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
)

// DropMasks leaves out the mounts by which runc had masked the chosen paths.
func (s *Set) DropMasks(isChosen func(path string) bool) error {
	mounts, err := s.Mounts()
	if err != nil {
		return err
	}
	kept := slices.DeleteFunc(slices.Clone(mounts), func(m *mnt.MntEntry) bool {
		isMask := m.GetExtKey() == "/dev/null" || m.GetExtKey() == "" && mnt.Fstype(m.GetFstype()) == mnt.Fstype_TMPFS
		return isMask && isChosen(m.GetMountpoint())
	})
	if len(kept) == len(mounts) {
		return nil
	}
	return write(s.dir, s.mountsImage(), "MNTS", kept...)
}
