package launch

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// patience is the longest that the watcher may hold up a process, and that it waits for a loader's first open.
	patience = 10 * time.Second
	// tick is how often it looks whether it is still needed.
	tick = time.Second
	// maxHandlers limits the events that are looked at side by side. More are let through unseen.
	maxHandlers = 256
	// maxHooking limits the handlers that hold a process's command and its files of options, in memory that is not charged to the pod.
	maxHooking = 8
)

type watcher struct {
	group    *group
	firstPid int
	cgroup   runtime.Cgroup

	mu sync.Mutex
	// starting has the processes that are executing a runtime. While there is one, the group reports every open.
	starting map[int]*start
	// repeating has the IDs of those whose next execve is the watcher's own, and needs no second look.
	repeating sync.Map
	// hooking has an element for each handler that is adding a hook.
	hooking chan struct{}

	readersMu sync.Mutex
	// readers are the programs that have been reported for reading the pod's name.
	readers map[string]bool
}

// Watch is the watcher's main function.
func Watch(containerID string) error {
	heartbeat, deadlineErr := newDeadline(patience)
	firstPid, pidErr := strconv.Atoi(os.Getenv(firstPidVariable))
	if err := errors.Join(deadlineErr, pidErr); err != nil {
		return err
	}
	// Closing a file interrupts a read only if that does not block in the kernel.
	if err := unix.SetNonblock(groupFD, true); err != nil {
		return err
	}
	g, groupErr := groupFor(os.NewFile(groupFD, "fanotify"), os.NewFile(rootFD, "root"), firstPid)
	cgroup, cgroupErr := runtime.FindCgroup(containerID, firstPid)
	if err := errors.Join(groupErr, cgroupErr); err != nil {
		return err
	}
	w := &watcher{group: g, firstPid: firstPid, cgroup: cgroup, starting: map[int]*start{}, hooking: make(chan struct{}, maxHooking), readers: map[string]bool{}}
	go func() {
		w.awaitEnd(heartbeat, Lifetime(os.Getenv(lifetimeVariable)))
		_ = g.file.Close()
	}()
	return w.serve()
}

func (w *watcher) awaitEnd(heartbeat deadline, lifetime Lifetime) {
	began := time.Now()
	for lifetime == Always || lifetime == WhileObserving && isObserving(w.group.root) || lifetime == WhileStarting && time.Since(began) < startingTime {
		heartbeat.reset(patience)
		if ended, _ := unix.Poll([]unix.PollFd{{Fd: firstProcessFD, Events: unix.POLLIN}}, int(tick.Milliseconds())); ended > 0 {
			return
		}
		// After a failed execve there may be no open.
		w.update(func() {
			maps.DeleteFunc(w.starting, func(_ int, s *start) bool { return time.Since(s.began) > patience })
		})
	}
}

func isObserving(root *os.File) bool {
	file, err := openIn(root, path.Join(runtimehook.Dir, runtimehook.ObservingFile), unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		_ = file.Close()
	}
	return !errors.Is(err, fs.ErrNotExist)
}

// serve gives each event a goroutine, because handling one causes others.
func (w *watcher) serve() error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer w.group.file.Close()
	slots := make(chan struct{}, maxHandlers)
	for {
		e, err := w.group.next()
		if errors.Is(err, os.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case slots <- struct{}{}:
			handlers.Go(func() {
				w.handle(e)
				<-slots
			})
		default:
			// A read of the name causes no other event, and must not go unseen.
			if e.mask&readEvents != 0 {
				w.noteNameRead(e)
			}
			w.group.allow(e)
		}
	}
}

// handle drops errors. The runtime then has no marker, and a capture reports that.
func (w *watcher) handle(e event) {
	allow := sync.OnceFunc(func() { w.group.allow(e) })
	defer allow()
	limit, err := newDeadline(patience)
	if err != nil {
		return
	}
	defer limit.cancel()
	switch {
	case e.mask&readEvents != 0:
		w.noteNameRead(e)
	case e.mask&unix.FAN_OPEN_EXEC_PERM != 0:
		w.noteExec(e)
	default:
		if s := w.takeLoading(e.pid); s != nil {
			w.repeating.Store(e.pid, s)
			defer w.repeating.CompareAndDelete(e.pid, s)
			w.inTurn(patience/2, func() { _ = s.addHook(w.cgroup, allow) })
		}
	}
}

// inTurn runs addHook once fewer than maxHooking are running, unless that takes longer than maxWait.
func (w *watcher) inTurn(maxWait time.Duration, addHook func()) {
	select {
	case w.hooking <- struct{}{}:
		addHook()
		<-w.hooking
	case <-time.After(maxWait):
	}
}

func (w *watcher) noteExec(e event) {
	p := process(e.pid)
	if !p.descendsFrom(process(w.firstPid)) {
		return
	}
	s, err := newStart(p, e.file)
	if err != nil {
		return
	}
	if _, isRepeated := w.repeating.LoadAndDelete(e.pid); !isRepeated {
		w.addStart(s)
	}
}

// addStart keeps at most maxHandlers, since one whose execve has failed stays for a while.
func (w *watcher) addStart(s *start) {
	w.update(func() {
		if len(w.starting) < maxHandlers {
			w.starting[int(s.process)] = s
		}
	})
}

// takeLoading returns a process's start, once, when its execve is over. That call opens files too.
func (w *watcher) takeLoading(pid int) (taken *start) {
	var s *start
	w.update(func() { s = w.starting[pid] })
	if s == nil || !s.hasExecuted() {
		return nil
	}
	w.update(func() {
		if w.starting[pid] == s {
			taken = s
			delete(w.starting, pid)
		}
	})
	return taken
}

// update runs change with starting locked, and makes the marks fit.
func (w *watcher) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasEmpty := len(w.starting) == 0
	change()
	var err error
	switch isEmpty := len(w.starting) == 0; {
	case wasEmpty && !isEmpty:
		err = w.group.mark(unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM)
	case !wasEmpty && isEmpty:
		err = w.group.mark(unix.FAN_MARK_REMOVE, unix.FAN_OPEN_PERM)
	}
	if err != nil {
		// It would either see no loader, or slow down every open for good.
		_ = w.group.file.Close()
	}
}
