package memory

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// forks follows the forks of one round of events.
//
// The kernel reports a fork, but neither who forked nor which areas the child did not get, and it reports no madvise
// that hides one. However, the forking thread stays blocked until its event is read. So all the threads that are
// blocked in a fork are examined first, and the one that the read then wakes is the parent.
type forks struct {
	dir     Dir
	waiting map[blockedThread]*waitingFork
}

// waitingFork is a thread whose event may be still to be read.
type waitingFork struct {
	hidden []addressRange
	pause  *pause
	// pending has the pages that each space lacked when the fork was first seen there. A look at
	// a fork's event sends it to the back of the queue, behind changes that came after the fork.
	pending map[*addressSpace]pendingPages
}

var errUnknownParent = errors.New("a process forked, and the page server cannot tell which")

// accept reads a space's events up to the fork that is waiting, and returns the child, or nil if the fork was abandoned.
//
// It leaves the parent paused until that has all its pages. A child shares only the pages that its
// parent has, and needs its own copy of the rest, so this keeps further children from needing any.
func (f *forks) accept(parent *addressSpace) (*addressSpace, error) {
	candidates, err := f.examine(parent)
	if err != nil {
		return nil, fmt.Errorf("follow a fork: %w", err)
	}
	fd, err := parent.readUntilFork()
	if errors.Is(err, unix.EAGAIN) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// Once the container runs, it is better served without a supervisor than not at all.
	_ = fd.handToSupervisor()
	// After an error the descriptor stays open, so that the child's faults block until it is killed.
	woken := slices.DeleteFunc(candidates, func(t blockedThread) bool { return !t.hasWoken() })
	if len(woken) == 0 {
		return nil, errUnknownParent
	}
	child := &addressSpace{uffd: fd, pending: f.waiting[woken[0]].inherited(parent), file: parent.file}
	for _, thread := range woken {
		// Another thread may have woken for a reason of its own. That is harmless if both would leave the same child.
		fork := f.waiting[thread]
		if !slices.Equal(child.pending, fork.inherited(parent)) {
			return nil, errUnknownParent
		}
		parent.pauses = append(parent.pauses, fork.pause)
		delete(f.waiting, thread)
	}
	return child, nil
}

// examine returns the threads of which one is forking the space.
func (f *forks) examine(parent *addressSpace) ([]blockedThread, error) {
	cgroup, err := cgroupFile.Read(f.dir.cgroup())
	if err != nil {
		return nil, err
	}
	threads, err := findForkers(cgroup)
	if err != nil {
		return nil, err
	}
	pending := slices.Clone(parent.pending)
	for _, thread := range threads {
		if f.waiting[thread] == nil {
			hidden, err := hiddenAreas(thread.tid)
			if err != nil {
				return nil, err
			}
			f.waiting[thread] = &waitingFork{hidden: hidden, pause: pauseThread(thread.tid), pending: map[*addressSpace]pendingPages{}}
		}
		if _, seen := f.waiting[thread].pending[parent]; !seen {
			f.waiting[thread].pending[parent] = pending
		}
	}
	return threads, nil
}

// inherited returns the pages that the child is owed, if the fork is one of this space.
func (w *waitingFork) inherited(parent *addressSpace) pendingPages {
	pending := slices.Clone(w.pending[parent])
	for _, area := range w.hidden {
		pending.drop(area.start, area.end)
	}
	return pending
}

// endRound lets go of the threads that were not found to be parents.
func (f *forks) endRound() {
	for _, fork := range f.waiting {
		fork.pause.end()
	}
	clear(f.waiting)
}
