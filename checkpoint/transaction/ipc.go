package transaction

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/thread"
)

// ReadIPCBaseline notes the SysV objects in a namespace. It returns nil if that is the node's own, which a restore leaves alone.
func ReadIPCBaseline(namespace string) (*podstate.IPCBaseline, error) {
	inode, err := inodeOf(namespace)
	if err != nil {
		return nil, err
	}
	own, err := inodeOf("/proc/self/ns/ipc")
	if err != nil || inode == own {
		return nil, err
	}
	baseline := &podstate.IPCBaseline{Namespace: namespace, Inode: inode}
	err = thread.Join(namespace, func() (err error) {
		baseline.Existing, err = listIPCObjects()
		return err
	})
	return baseline, err
}

func inodeOf(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stat.Ino, err
}

func removeIPCObjects(baseline podstate.IPCBaseline) error {
	err := thread.Join(baseline.Namespace, func() error {
		// The sandbox may have ended, and another process have its ID.
		if inode, err := inodeOf("/proc/thread-self/ns/ipc"); err != nil || inode != baseline.Inode {
			return err
		}
		now, err := listIPCObjects()
		if err != nil {
			return err
		}
		for _, id := range without(now.Segments, baseline.Existing.Segments) {
			if baseline.All || slices.Contains(baseline.Segments, id) {
				err = errors.Join(err, removeIPCObject(unix.SYS_SHMCTL, id))
			}
		}
		if !baseline.All {
			return err
		}
		for _, id := range without(now.Semaphores, baseline.Existing.Semaphores) {
			err = errors.Join(err, removeIPCObject(unix.SYS_SEMCTL, id))
		}
		for _, id := range without(now.Queues, baseline.Existing.Queues) {
			err = errors.Join(err, removeIPCObject(unix.SYS_MSGCTL, id))
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The objects went with their namespace.
	}
	return err
}

func without(ids, except []uint32) []uint32 {
	return slices.DeleteFunc(ids, func(id uint32) bool { return slices.Contains(except, id) })
}

// removeIPCObject serves all three calls, because IPC_RMID is zero, as semctl's extra argument may be.
func removeIPCObject(call uintptr, id uint32) error {
	_, _, errno := unix.Syscall6(call, uintptr(id), unix.IPC_RMID, unix.IPC_RMID, 0, 0, 0)
	if errno != 0 && errno != unix.EINVAL && errno != unix.EIDRM { // Those two say that it has gone.
		return fmt.Errorf("remove SysV object %d: %w", id, errno)
	}
	return nil
}

// listIPCObjects looks at the calling thread's namespace.
func listIPCObjects() (podstate.IPCObjects, error) {
	segments, segmentsErr := readIPCTable("shm")
	semaphores, semaphoresErr := readIPCTable("sem")
	queues, queuesErr := readIPCTable("msg")
	return podstate.IPCObjects{Segments: segments, Semaphores: semaphores, Queues: queues}, errors.Join(segmentsErr, semaphoresErr, queuesErr)
}

// readIPCTable returns the second column of a table that has a heading.
func readIPCTable(name string) (ids []uint32, _ error) {
	table, err := os.ReadFile("/proc/sysvipc/" + name)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(table)) {
		var key int64
		var id uint32
		if _, err := fmt.Sscan(line, &key, &id); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, nil
}
