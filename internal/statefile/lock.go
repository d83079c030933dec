package statefile

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked says that someone else holds the lock.
var ErrLocked = errors.New("in use")

// Lock waits for the lock on an existing file or directory. Closing the result,
// or the death of the process, releases it.
func Lock(path string) (*os.File, error) { return lock(path, unix.LOCK_EX) }

// TryLock is Lock that returns ErrLocked instead of waiting.
func TryLock(path string) (*os.File, error) { return lock(path, unix.LOCK_EX|unix.LOCK_NB) }

// LockShared takes a lock that others may share, and that makes TryLock fail.
func LockShared(path string) (*os.File, error) { return lock(path, unix.LOCK_SH) }

// IsLocked reports whether someone holds a lock on path.
func IsLocked(path string) bool {
	f, err := TryLock(path)
	if err == nil {
		_ = f.Close()
	}
	return errors.Is(err, ErrLocked)
}

func lock(path string, how int) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return f, nil
}

// LockStateDir creates a state directory if need be, and takes it for this process alone.
func LockStateDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the state directory: %w", err)
	}
	f, err := TryLock(dir)
	if errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("another cri-shim is using %s; stop it or choose another --state-dir", dir)
	}
	return f, err
}
