package layer

import (
	"errors"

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

// truncate empties a regular file and returns it open for writing. Unless the name is
// bound it spares a file with other names, which must keep their content.
func (d directory) truncate(base string, isBound bool) (int, error) {
	handle, err := d.pin(base, unix.S_IFREG)
	if errors.Is(err, ErrChanged) {
		return -1, errNotInPlace
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return -1, err
	}
	if stat.Nlink > 1 && !isBound {
		return -1, errNotInPlace
	}
	fd, err := unix.Open(descriptorPath(handle), unix.O_WRONLY|unix.O_TRUNC|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	// A running container executes it or has a lease on it.
	isBusy := errors.Is(err, unix.ETXTBSY) || errors.Is(err, unix.EWOULDBLOCK)
	if isBusy && !isBound {
		return -1, errNotInPlace
	}
	return fd, err
}
