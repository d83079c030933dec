// Package memory loads the memory of a lazily restored container while it runs. Each container
// has two processes for that, a page server and a supervisor. The wrapper starts
// them, so they belong to containerd's shim and not to the daemon.
package memory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

// The descriptors that the page server inherits. Descriptor 3 is the lock on its Dir.
const (
	// peerFD connects it with the supervisor, which has it under the same number.
	peerFD = iota + 4
	// listenerFD is where CRIU connects.
	listenerFD
	// readyFD is a pipe that tells the wrapper when CRIU has handed over every process.
	readyFD
)

var (
	cgroupFile  = statefile.Format[runtime.Cgroup]{Version: 1}
	failureFile = statefile.Format[string]{Version: 1}
)

// Dir is a container's directory. It is locked while memory is being loaded, and stays only after a failure.
type Dir string

func (d Dir) cgroup() string  { return filepath.Join(string(d), "cgroup.json") }
func (d Dir) failure() string { return filepath.Join(string(d), "failure.json") }

// awaited is a file whose presence asks the page server to stop learning, and to load.
func (d Dir) awaited() string { return filepath.Join(string(d), "awaited") }

func (d Dir) isAwaited() bool {
	_, err := os.Lstat(d.awaited())
	return err == nil
}

// Loader is the wrapper's handle on the two processes.
type Loader struct {
	dir   Dir
	ready *os.File
}

// Start runs the commands that call Supervise and Serve, ready for a CRIU with the given work directory.
func (d Dir) Start(supervisor, server *exec.Cmd, workDir string) (*Loader, error) {
	if err := errors.Join(os.MkdirAll(string(d), 0o700), os.MkdirAll(workDir, 0o700)); err != nil {
		return nil, err
	}
	lock, lockErr := statefile.Lock(string(d))
	listener, listenErr := listen(workDir)
	pair, pairErr := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	ready, readyWriter, pipeErr := os.Pipe()
	if err := errors.Join(lockErr, listenErr, pairErr, pipeErr); err != nil {
		return nil, err
	}
	supervisorEnd := os.NewFile(uintptr(pair[0]), "peer")
	serverEnd := os.NewFile(uintptr(pair[1]), "peer")
	supervisor.ExtraFiles = []*os.File{lock, supervisorEnd}
	server.ExtraFiles = []*os.File{lock, serverEnd, listener, readyWriter}
	err := errors.Join(supervisor.Start(), server.Start())
	for _, f := range []*os.File{lock, supervisorEnd, serverEnd, listener, readyWriter} {
		_ = f.Close()
	}
	return &Loader{dir: d, ready: ready}, err
}

func listen(workDir string) (*os.File, error) {
	dir, err := os.Open(workDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// The real path is too long for a socket.
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/lazy-pages.socket", dir.Fd())}
	return os.NewFile(uintptr(fd), "listener"), errors.Join(unix.Bind(fd, address), unix.Listen(fd, 1))
}

// KillOnFailure says which processes to kill after a failure. Unless it succeeds, they must never run.
func (l *Loader) KillOnFailure(cgroup runtime.Cgroup) error {
	_, readErr := l.ready.Read(make([]byte, 1))
	// This writes the cgroup and then reads the failure. killContainer writes the failure
	// and then reads the cgroup, so at least one of the two sees what the other wrote.
	if err := cgroupFile.Write(l.dir.cgroup(), cgroup); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if reason := l.dir.Failure(); reason != "" || readErr != nil {
		return fmt.Errorf("the page server failed: %s", reason)
	}
	return nil
}

// Close ends a page server that CRIU never reached.
func (l *Loader) Close() { _ = l.ready.Close() }

// killContainer records the first reason, and returns only when the container has no process left.
func (d Dir) killContainer(reason string) (err error) {
	if d.Failure() == "" {
		err = failureFile.Write(d.failure(), reason)
	}
	if cgroup, readErr := cgroupFile.Read(d.cgroup()); readErr == nil {
		cgroup.Kill()
	}
	return err
}

// Failure says why the container was killed, or returns "".
func (d Dir) Failure() string {
	reason, _ := failureFile.Read(d.failure())
	return reason
}

// ignoreSignals keeps one "killall cri-shim" from ending both processes. They end with their container.
func ignoreSignals() { signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT) }

// errIncomplete says that the loading ended before all pages were in.
var errIncomplete = fault.New(codes.DataLoss, "its lazy restore did not finish, so its memory is not whole; delete the pod")

// Wait returns when no memory is being loaded.
func (d Dir) Wait(ctx context.Context) error {
	_ = os.WriteFile(d.awaited(), nil, 0o600) // The loading may have ended.
	for statefile.IsLocked(string(d)) {
		if !background.Sleep(ctx, 2*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errIncomplete
}
