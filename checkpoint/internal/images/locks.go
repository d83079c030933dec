package images

import (
	"fmt"

	filelock "github.com/checkpoint-restore/go-criu/v7/crit/images/file-lock"
)

const (
	maxPOSIXLocks = 100_000
	// posixLockFlag is the kernel's FL_POSIX.
	posixLockFlag = 1
)

// POSIXLock is one that a process has taken with fcntl or lockf.
type POSIXLock struct {
	Process uint32 `json:"process"`
	FD      int    `json:"fd"`
	// Type, Start and Length are as in struct flock.
	Type   int16 `json:"type"`
	Start  int64 `json:"start"`
	Length int64 `json:"length"`
}

// POSIXLocks returns those of all the processes.
func (s *Set) POSIXLocks() (locks []POSIXLock, _ error) {
	entries, err := read[filelock.FileLockEntry](s.dir, "filelocks.img", "FILE_LOCKS")
	for _, e := range entries {
		if e.GetFlag()&posixLockFlag != 0 {
			locks = append(locks, POSIXLock{Process: uint32(e.GetPid()), FD: int(e.GetFd()), Type: int16(e.GetType()), Start: e.GetStart(), Length: e.GetLen()})
		}
	}
	if len(locks) > maxPOSIXLocks {
		return nil, fmt.Errorf("it has over %d POSIX locks", maxPOSIXLocks)
	}
	return locks, err
}
