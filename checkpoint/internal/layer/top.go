package layer

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// OwnershipOf returns the owner and mode of a volume's top directory, which its archive does not have.
func OwnershipOf(dir string) (format.Ownership, error) {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	return format.Ownership{UID: stat.Uid, GID: stat.Gid, Mode: stat.Mode & 0o7777}, err
}

// SetOwnership gives a volume's top directory its owner and mode.
func SetOwnership(dir string, root format.Ownership) error {
	if err := os.Chown(dir, int(root.UID), int(root.GID)); err != nil {
		return err
	}
	return unix.Chmod(dir, root.Mode&0o7777)
}

// Empty deletes all that is in a directory.
func Empty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
