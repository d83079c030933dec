package images

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	ipcshm "github.com/checkpoint-restore/go-criu/v7/crit/images/ipc-shm"
	ipcvar "github.com/checkpoint-restore/go-criu/v7/crit/images/ipc-var"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"

	"github.com/cri-shim/cri-shim/internal/thread"
)

func (s *Set) ipcImage(kind string) string {
	return fmt.Sprintf("ipcns-%s-%d.img", kind, s.ids.GetIpcNsId())
}

func (s *Set) hasEntries(name string) bool {
	info, err := os.Stat(filepath.Join(s.dir, name))
	return err == nil && info.Size() > int64(len(header("IPC_VAR")))
}

// AttachedSegments returns the IDs of the SysV segments that the processes map.
func (s *Set) AttachedSegments() (ids []uint32, err error) {
	const vmaSysVIPC = 1 << 10
	if !s.hasEntries(s.ipcImage("shm")) {
		return nil, nil
	}
	for _, process := range s.tree {
		spaces, err := read[mm.MmEntry](s.dir, fmt.Sprintf("mm-%d.img", process.GetPid()), "MM")
		if err != nil {
			return nil, err
		}
		for _, space := range spaces {
			for _, area := range space.GetVmas() {
				if area.GetStatus()&vmaSysVIPC != 0 {
					ids = append(ids, uint32(area.GetShmid()))
				}
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// ShareIPC cuts the IPC namespace down to this container's share. Every container's
// images hold all of it, and each object can be created only once. The container
// restores the segments that it keeps and, if rest is set, the semaphores and queues.
// The limits stay those of the namespace at the given path.
func (s *Set) ShareIPC(namespace string, keep func(segment uint32) bool, rest bool) error {
	segments, err := read[ipcshm.IpcShmEntry](s.dir, s.ipcImage("shm"), "IPCNS_SHM")
	if err != nil {
		return err
	}
	segments = slices.DeleteFunc(segments, func(e *ipcshm.IpcShmEntry) bool { return !keep(e.GetDesc().GetId()) })
	if len(segments) == 0 && (!rest || !s.hasEntries(s.ipcImage("sem")) && !s.hasEntries(s.ipcImage("msg"))) {
		s.inventory.RootIds.IpcNsId = s.ids.IpcNsId
		return nil
	}
	if !rest {
		if err := errors.Join(remove(s.dir, s.ipcImage("sem")), remove(s.dir, s.ipcImage("msg"))); err != nil {
			return err
		}
	}
	limits, err := ipcLimits(namespace)
	if err != nil {
		return fmt.Errorf("read the pod's IPC limits: %w", err)
	}
	return errors.Join(write(s.dir, s.ipcImage("shm"), "IPCNS_SHM", segments...), write(s.dir, s.ipcImage("var"), "IPC_VAR", limits))
}

func ipcLimits(namespace string) (*ipcvar.IpcVarEntry, error) {
	v := &ipcvar.IpcVarEntry{}
	var errs []error
	err := thread.Join(namespace, func() error {
		v.SemCtls = sysctl[uint32]("kernel/sem", 4, &errs)
		v.ShmCtlmax, v.ShmCtlall = &sysctl[uint64]("kernel/shmmax", 1, &errs)[0], &sysctl[uint64]("kernel/shmall", 1, &errs)[0]
		for name, field := range map[string]**uint32{
			"kernel/msgmax": &v.MsgCtlmax, "kernel/msgmnb": &v.MsgCtlmnb, "kernel/msgmni": &v.MsgCtlmni,
			"kernel/auto_msgmni": &v.AutoMsgmni, "kernel/shmmni": &v.ShmCtlmni, "kernel/shm_rmid_forced": &v.ShmRmidForced,
			"fs/mqueue/queues_max": &v.MqQueuesMax, "fs/mqueue/msg_max": &v.MqMsgMax, "fs/mqueue/msgsize_max": &v.MqMsgsizeMax,
		} {
			*field = &sysctl[uint32](name, 1, &errs)[0]
		}
		return errors.Join(errs...)
	})
	return v, err
}

// sysctl always returns count values, and adds to errs if they are not real.
func sysctl[T uint32 | uint64](name string, count int, errs *[]error) []T {
	values := make([]T, count)
	f, err := os.Open("/proc/sys/" + name)
	if err == nil {
		defer f.Close()
		// The kernel answers only a read from the start, so there must be just one.
		line := bufio.NewReader(f)
		for i := 0; i < count && err == nil; i++ {
			_, err = fmt.Fscan(line, &values[i])
		}
	}
	*errs = append(*errs, err)
	return values
}
