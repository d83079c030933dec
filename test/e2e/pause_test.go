//go:build e2e

package e2e

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// mountTmpfs puts a file system of its own at dir until the test ends.
func mountTmpfs(t *testing.T, dir, options string) {
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, options))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

// pause has the kernel hold a process just as it opens a file. It lets a test
// interrupt the product at an exact step, with no hook in the product.
type pause struct {
	fanotify *os.File
	// reached gets the ID of the process that is being held.
	reached chan int
	// release lets it go on, and ends the watch.
	release func()
}

// pauseAt holds the count-th open of a file that matches the pattern, on the file system at dir.
func pauseAt(t *testing.T, dir, pattern string, count int) *pause {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	require.NoError(t, err)
	p := &pause{fanotify: os.NewFile(uintptr(fd), "fanotify"), reached: make(chan int, 1)}
	// Closing it allows whatever is being held.
	p.release = func() { _ = p.fanotify.Close() }
	t.Cleanup(p.release)
	require.NoError(t, unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_OPEN_PERM, unix.AT_FDCWD, dir))
	go p.answer(pattern, count)
	return p
}

func (p *pause) answer(pattern string, count int) {
	for {
		var event unix.FanotifyEventMetadata
		if binary.Read(p.fanotify, binary.NativeEndian, &event) != nil {
			return
		}
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", event.Fd))
		matches, _ := filepath.Match(pattern, filepath.Base(path))
		if matches {
			count--
		}
		if matches && count == 0 {
			// The descriptor's number names the event, so it must not be used again while that waits.
			defer unix.Close(int(event.Fd))
			p.reached <- int(event.Pid)
			continue
		}
		_ = binary.Write(p.fanotify, binary.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW})
		_ = unix.Close(int(event.Fd))
	}
}

// findWrapper returns the ID of the wrapper that is creating or starting a container, or 0.
func findWrapper(t *testing.T) int {
	all, err := procfs.AllProcs()
	require.NoError(t, err)
	for _, process := range all {
		args, _ := process.CmdLine()
		isWrapper := len(args) > 1 && filepath.Base(args[0]) == "cri-shim" && args[1] == "--root"
		if isWrapper && (slices.Contains(args, "create") || slices.Contains(args, "start")) {
			return process.PID
		}
	}
	return 0
}

func killRunningWrapper(t *testing.T) {
	pid := findWrapper(t)
	require.Positive(t, pid, "zero would kill the test's own process group")
	require.NoError(t, unix.Kill(pid, unix.SIGKILL))
}
