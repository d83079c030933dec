package repair

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/inject"
)

// RetakeLocks puts back the POSIX locks on files that their processes have also mapped, as SQLite and LMDB do.
//
// CRIU takes a lock, then opens the file again to map it, and closes that descriptor. Any close ends a process's
// POSIX locks on the file. Such a lock belongs to the process that asks, so no other can take it in its place.
func (c *Clone) RetakeLocks(locks []images.POSIXLock) error {
	lost := map[int][]images.POSIXLock{}
	for _, lock := range locks {
		pid, err := c.pid(lock.Process)
		if err != nil {
			return err
		}
		info, err := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", pid, lock.FD))
		if err != nil {
			return err
		}
		if !strings.Contains(string(info), " POSIX ") {
			lost[pid] = append(lost[pid], lock)
		}
	}
	for pid, locks := range lost {
		if err := inject.Run(pid, func(p *inject.Process) error { return setLocks(p, locks) }); err != nil {
			return fmt.Errorf("process %d: %w", locks[0].Process, err)
		}
	}
	return nil
}

func setLocks(p *inject.Process, locks []images.POSIXLock) error {
	for _, lock := range locks {
		err := p.SetLock(lock.FD, unix.Flock_t{Type: lock.Type, Whence: io.SeekStart, Start: lock.Start, Len: lock.Length})
		if err != nil {
			return fmt.Errorf("descriptor %d: %w", lock.FD, err)
		}
	}
	return nil
}
