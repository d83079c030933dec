package memory

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

// chunkBytes is the most that is copied at once. It stays in the CPU's cache between the read and the copy.
const chunkBytes = 256 << 10

var pageSize = uint64(os.Getpagesize())

// addressSpace is one process's memory. While the process is changing its mappings, the
// kernel refuses every copy with EAGAIN until we have read about the change. So
// as long as no event is read while a copy is under way, no page goes to a stale address.
type addressSpace struct {
	uffd uffd
	// process is its ID in the container, unless it was forked after the restore.
	process uint32
	pending pendingPages
	file    *File
	// workingSet has the addresses to load first.
	workingSet []images.Run
	// leavesTheRest says that nothing but the working set is loaded in the background.
	leavesTheRest bool
	faults        []pageFault
	// lastWindow was filled for the last fault.
	lastWindow images.Run
	// moves are the mremaps that may not have returned yet.
	moves []move
	// pauses are of the threads that have forked, and end when all pages are loaded.
	pauses []*pause
}

type move struct{ from, to, length uint64 }

func (s *addressSpace) remap(m move) {
	s.pending.move(m.from, m.to, m.length)
	s.moves = append(s.moves, m)
}

// unmap drops the pages of a range, but for those that an mremap has just moved in: the
// kernel reports an unmap only after the range is free for another thread to reuse.
func (s *addressSpace) unmap(start, end uint64) {
	i := slices.IndexFunc(s.moves, func(m move) bool { return m.from == start && m.from+m.length == end })
	if i >= 0 {
		// This is only the end of an mremap, which reports its old range as unmapped.
		s.moves = slices.Delete(s.moves, i, i+1)
		return
	}
	for _, run := range s.pending.drop(start, end) {
		for _, m := range s.moves {
			s.pending.add(run.Clip(m.to, m.to+m.length))
		}
	}
}

// readEvents reads the events that are waiting, but stops at a fork, and leaves its event unread.
//
// There is no call to peek at an event. But the kernel keeps a fork's if it cannot give the reader
// the child's descriptor. No other goroutine of the page server opens files, so none minds the limit.
func (s *addressSpace) readEvents() (forkIsWaiting bool, err error) {
	var usual unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &usual); err != nil {
		return false, err
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max}); err != nil {
		return false, err
	}
	_, readErr := s.readUntilFork()
	err = unix.Setrlimit(unix.RLIMIT_NOFILE, &usual)
	if errors.Is(readErr, unix.EMFILE) || errors.Is(readErr, unix.EAGAIN) {
		return errors.Is(readErr, unix.EMFILE), err
	}
	return false, errors.Join(readErr, err)
}

// readUntilFork returns the descriptor of the next forked child, or EAGAIN when no event is left.
func (s *addressSpace) readUntilFork() (child uffd, err error) {
	for {
		e, err := s.uffd.next()
		if err != nil {
			return -1, fmt.Errorf("read the userfaultfd: %w", err)
		}
		switch e.kind {
		case eventFault:
			s.faults = append(s.faults, pageFault{address: e.faultAddress() &^ (pageSize - 1)})
		case eventRemap:
			s.remap(e.move())
		case eventUnmap:
			s.unmap(e.addresses())
		case eventRemove:
			s.pending.drop(e.addresses())
		case eventFork:
			return e.child(), nil
		}
	}
}

func (s *addressSpace) endPauses() {
	for _, p := range s.pauses {
		p.end()
	}
	s.pauses = nil
}

func (s *addressSpace) fill(run images.Run, buffer []byte) error {
	if _, err := s.file.ReadAt(buffer[:run.Length], int64(run.Offset)); err != nil {
		return fmt.Errorf("read saved pages: %w", err)
	}
	return s.copyIn(run.Address, buffer[:run.Length])
}

// copyIn gives pages to the process. The kernel refuses a copy that spans several
// memory areas with ENOENT, and each half is then tried alone.
func (s *addressSpace) copyIn(address uint64, data []byte) error {
	copied, err := s.uffd.copy(address, data)
	pages := uint64(len(data)) / pageSize
	if errors.Is(err, unix.ENOENT) && pages > 1 {
		half := pages / 2 * pageSize
		if err := s.copyIn(address, data[:half]); err != nil {
			return err
		}
		return s.copyIn(address+half, data[half:])
	}
	if errors.Is(err, unix.ENOENT) {
		// If the page was moved just now, a second try gives EAGAIN. Otherwise it is unmapped, and is dropped.
		copied, err = s.uffd.copy(address, data)
		if errors.Is(err, unix.ENOENT) {
			copied = pageSize
			err = s.uffd.wake(address)
		}
	}
	s.noteCopied(address, copied)
	if err != nil {
		return fmt.Errorf("fill the page at %#x: %w", address+copied, err)
	}
	return nil
}

func (s *addressSpace) noteCopied(address, length uint64) {
	if length > 0 {
		s.pending.drop(address, address+length)
		s.moves = nil // The kernel would have refused if any were under way.
	}
}
