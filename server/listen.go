package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cri-shim/cri-shim/internal/statefile"
)

// Listen opens a socket that only our own user can reach. It replaces a socket
// that nothing listens on, and refuses to touch anything else. Of several
// processes that call it at once, one succeeds and the others fail without waiting.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	const maxPathBytes = len(syscall.RawSockaddrUnix{}.Path) - 1
	if len(path) > maxPathBytes {
		return nil, fmt.Errorf("socket path %s is over the kernel's limit of %d bytes", path, maxPathBytes)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	lock, err := lockSocketPath(path)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: restrictToOwner}
	return config.Listen(ctx, "unix", path)
}

// restrictToOwner sets the mode before bind, which copies it to the file, so the file is never more open.
func restrictToOwner(_, _ string, conn syscall.RawConn) error {
	var chmodErr error
	err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmodErr)
}

// lockSocketPath keeps two daemons that both find a stale socket from removing each other's new one.
// The lock is on a root-only file, since any user who can read the directory could lock that.
func lockSocketPath(path string) (*os.File, error) {
	lockPath := path + ".lock"
	created, err := os.OpenFile(lockPath, os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	_ = created.Close()
	lock, err := statefile.TryLock(lockPath)
	if errors.Is(err, statefile.ErrLocked) {
		return nil, fmt.Errorf("another cri-shim is starting on %s; stop it or choose another --listen", path)
	}
	return lock, err
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; remove it or choose another --listen", path)
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return fmt.Errorf("find out whether %s is in use: %w", path, err)
	}
	_ = conn.Close()
	return fmt.Errorf("another process is listening on %s; stop it or choose another --listen", path)
}
