package layer

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// errNotInPlace says that a name has to be removed before a regular file is written there.
var errNotInPlace = errors.New("it cannot be written in place")

// pin returns an O_PATH descriptor for a child, or ErrChanged if that is of another type.
func (d directory) pin(base string, fileType uint32) (int, error) {
	handle, err := d.open(base, unix.O_PATH)
	if err != nil {
		return -1, err
	}
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) != nil || fileTypeOf(&stat) != fileType {
		_ = unix.Close(handle)
		return -1, ErrChanged
	}
	return handle, nil
}

// truncate empties a regular file that is bound, and returns it open for writing.
// Any other file is to be replaced, so that a running container which has mapped it is not harmed.
func (d directory) truncate(base string, isBound bool) (int, error) {
	if !isBound {
		return -1, errNotInPlace
	}
	fd, err := d.openRegular(base, unix.O_WRONLY|unix.O_TRUNC)
	if errors.Is(err, ErrChanged) {
		return -1, errNotInPlace
	}
	return fd, err
}

// CheckWritable refuses a tree with a bound file that a running container executes or has
// a lease on. Such a file could be neither written nor put back.
func CheckWritable(tree Tree) error {
	top, err := openTop(tree.Dir)
	if err != nil {
		return err
	}
	defer top.close()
	for _, name := range tree.Bound {
		fd, err := top.openRegular(name, unix.O_WRONLY)
		if errors.Is(err, unix.ETXTBSY) || errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("%q %w, and a running container is using it; save that container too", name, ErrBound)
		}
		if err == nil {
			_ = unix.Close(fd)
		}
	}
	return nil
}
