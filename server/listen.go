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
// that nothing listens on, and refuses to touch anything else.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if len(path) >= len(syscall.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("socket path %s is over the kernel's limit of %d bytes", path, len(syscall.RawSockaddrUnix{}.Path)-1)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// Of two daemons that find a stale socket, one must not remove the other's new one.
	if lock, err := statefile.TryLock(filepath.Dir(path)); err == nil {
		defer lock.Close()
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		// bind copies this mode to the file, so it is never more open.
		return errors.Join(conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	return config.Listen(ctx, "unix", path)
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; remove it or choose another --listen", path)
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	} else if err != nil {
		return fmt.Errorf("find out whether %s is in use: %w", path, err)
	}
	_ = conn.Close()
	return fmt.Errorf("another process is listening on %s; stop it or choose another --listen", path)
}
