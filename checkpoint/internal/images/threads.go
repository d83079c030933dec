package images

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/cgroup"
	core "github.com/checkpoint-restore/go-criu/v7/crit/images/criu-core"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/pstree"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/rlimit"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// CRIU's task states.
const (
	taskDead    = 2
	taskStopped = 3
)

// rlimitNames is in the kernel's order.
var rlimitNames = []string{
	"CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE",
	"MEMLOCK", "AS", "LOCKS", "SIGPENDING", "MSGQUEUE", "NICE", "RTPRIO", "RTTIME",
}

// Thread is a saved thread.
type Thread struct {
	*core.CoreEntry
	ID uint32
	// Filtered says that it will be restored under seccomp.
	Filtered bool
}

func coreImage(tid uint32) string { return fmt.Sprintf("core-%d.img", tid) }

// threadIDs adds the process's own ID, which CRIU reads whatever the list says,
// and drops the -1 that CRIU writes for a zombie.
func threadIDs(process *pstree.PstreeEntry) []uint32 {
	tids := slices.DeleteFunc(slices.Clone(process.GetThreads()), func(tid uint32) bool { return tid == math.MaxUint32 })
	return slices.Compact(slices.Sorted(slices.Values(append(tids, process.GetPid()))))
}

// EachThread visits every thread but the zombies, one at a time.
func (s *Set) EachThread(visit func(Thread) error) error {
	filters, err := read[seccomp.SeccompEntry](s.dir, "seccomp.img", "SECCOMP")
	if err != nil {
		return err
	}
	count := 0
	for _, process := range s.tree {
		tids := threadIDs(process)
		if count += len(tids); count > maxThreads {
			return fmt.Errorf("more than %d threads", maxThreads)
		}
		inherited, err := s.filtersAllThreads(process.GetPid(), filters)
		if err != nil {
			return err
		}
		for _, tid := range tids {
			if err := s.visitThread(Thread{ID: tid, Filtered: inherited}, len(tids) == 1, visit); err != nil {
				return fmt.Errorf("thread %d: %w", tid, err)
			}
		}
	}
	return nil
}

func (s *Set) visitThread(t Thread, alone bool, visit func(Thread) error) (err error) {
	if t.CoreEntry, err = readOne[core.CoreEntry](s.dir, coreImage(t.ID), "CORE"); err != nil {
		return err
	}
	if t.GetTc().GetTaskState() == taskDead && alone {
		return nil
	}
	if t.GetThreadCore().GetCreds() == nil {
		return errors.New("its image has no credentials")
	}
	t.Filtered = t.Filtered || t.GetThreadCore().GetSeccompMode() != core.SeccompMode_disabled
	return visit(t)
}

// filtersAllThreads reports whether CRIU gives a process's seccomp filter to all
// its threads at once. It then saves the other threads as having none.
func (s *Set) filtersAllThreads(pid uint32, filters []*seccomp.SeccompEntry) (bool, error) {
	leader, err := readOne[core.CoreEntry](s.dir, coreImage(pid), "CORE")
	if err != nil || len(filters) == 0 || leader.GetThreadCore().GetSeccompMode() != core.SeccompMode_filter {
		return false, err
	}
	all, last := filters[0].GetSeccompFilters(), int(leader.GetThreadCore().GetSeccompFilter())
	return last < len(all) && all[last].GetFlags()&unix.SECCOMP_FILTER_FLAG_TSYNC != 0, nil
}

// AdaptThreads gives every thread the security label, OOM score, resource limits
// and cgroup of the new process. It returns the processes that were saved stopped.
func (s *Set) AdaptThreads(p *specs.Process) (stopped []uint32, err error) {
	err = s.EachThread(func(t Thread) error {
		creds := t.GetThreadCore().GetCreds()
		creds.LsmProfile, creds.LsmSockcreate = nil, nil
		if label := cmp.Or(p.ApparmorProfile, p.SelinuxLabel); label != "" {
			creds.LsmProfile = &label
		}
		t.ThreadCore.CgSet = new(uint32(containerCgroupSet))
		if t.GetTc() != nil {
			adaptProcess(t.GetTc(), p)
		}
		if t.GetTc().GetTaskState() == taskStopped {
			stopped = append(stopped, t.ID)
		}
		return write(s.dir, coreImage(t.ID), "CORE", t.CoreEntry)
	})
	return stopped, errors.Join(err, remove(s.dir, "apparmor.img")) // That one would load policy.
}

func adaptProcess(task *core.TaskCoreEntry, p *specs.Process) {
	task.CgSet, task.OomScoreAdj = new(uint32(containerCgroupSet)), nil
	if p.OOMScoreAdj != nil {
		task.OomScoreAdj = new(int32(*p.OOMScoreAdj))
	}
	saved := task.GetRlimits().GetRlimits()
	for _, limit := range p.Rlimits {
		i := slices.IndexFunc(rlimitNames, func(name string) bool { return "RLIMIT_"+name == limit.Type })
		if i >= 0 && i < len(saved) {
			saved[i] = &rlimit.RlimitEntry{Cur: new(min(saved[i].GetCur(), limit.Hard)), Max: new(min(saved[i].GetMax(), limit.Hard))}
		}
	}
}

// The two sets of cgroups that remain after AdaptCgroups.
const (
	criuCgroupSet = iota + 1
	containerCgroupSet
)

// AdaptCgroups drops the saved cgroups. For a container with a cgroup namespace,
// which containerd makes only under cgroup v2, it leaves one nameless group at the
// root of such a namespace; runc has CRIU replace its path by the new container's.
func (s *Set) AdaptCgroups(namespace bool) error {
	s.inventory.RootCgSet = new(uint32(criuCgroupSet))
	if !namespace {
		return remove(s.dir, "cgroup.img")
	}
	const placeholder = "container"
	return write(s.dir, "cgroup.img", "CGROUP", &cgroup.CgroupEntry{
		Sets: []*cgroup.CgSetEntry{{
			Id:   new(uint32(containerCgroupSet)),
			Ctls: []*cgroup.CgMemberEntry{{Name: new(""), Path: new("/" + placeholder), CgnsPrefix: new(uint32(len("/" + placeholder)))}},
		}},
		Controllers: []*cgroup.CgControllerEntry{{Cnames: []string{""}, Dirs: []*cgroup.CgroupDirEntry{{DirName: new(placeholder)}}}},
	})
}
