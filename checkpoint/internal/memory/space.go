package memory

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

const (
	// faultWindow is filled around a fault, since a round trip costs as much as several pages.
	faultWindow = 64 << 10
	// backgroundStep is the most that a fault has to wait behind.
	backgroundStep = 256 << 10
)

var pageSize = uint64(os.Getpagesize())

// space is one process's memory. While the process is changing its mappings, the
// kernel refuses every copy with EAGAIN until we have read about the change. So
// as long as one thread both reads and copies, no page goes to a stale address.
type space struct {
	uffd
	owed  debt
	pages io.ReaderAt
	// faults have been read and not yet answered.
	faults []uint64
	// moves are the mremaps that may not have returned yet.
	moves []move
}

type move struct{ from, to, length uint64 }

func (s *space) remap(m move) {
	s.owed.move(m.from, m.to, m.length)
	s.moves = append(s.moves, m)
}

// unmap allows for the kernel reporting one only after the range is free for
// another thread to move memory into. An mremap ends with one for its old range.
func (s *space) unmap(start, end uint64) {
	if i := slices.IndexFunc(s.moves, func(m move) bool { return m.from == start && m.from+m.length == end }); i >= 0 {
		s.moves = slices.Delete(s.moves, i, i+1)
		return
	}
	for _, run := range s.owed.drop(start, end) {
		for _, m := range s.moves {
			s.owed.add(run.Clip(m.to, m.to+m.length))
		}
	}
}

// catchUp reads all that has happened. It hands the descriptor of each forked child to fork.
func (s *space) catchUp(fork func(parent *space, child uffd) error) error {
	for {
		e, err := s.next()
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the userfaultfd: %w", err)
		}
		switch e.kind {
		case eventFault:
			s.faults = append(s.faults, e.args[1]&^(pageSize-1))
		case eventRemap:
			s.remap(move{e.args[0], e.args[1], e.args[2]})
		case eventUnmap:
			s.unmap(e.args[0], e.args[1])
		case eventRemove:
			s.owed.drop(e.args[0], e.args[1])
		case eventFork:
			if err := fork(s, uffd(uint32(e.args[0]))); err != nil {
				return err
			}
		}
	}
}

func (s *space) answerFaults(buffer []byte) error {
	for ; len(s.faults) > 0; s.faults = s.faults[1:] {
		address := s.faults[0]
		if run, ok := s.owed.at(address); ok {
			start := address &^ (faultWindow - 1)
			if err := s.fill(run.Clip(start, start+max(faultWindow, pageSize)), buffer); err != nil {
				return err
			}
			continue
		}
		// The page was never touched, or has come meanwhile, or has gone.
		err := s.zero(address)
		if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENOENT) {
			err = s.wake(address)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *space) fillNext(buffer []byte) error {
	if len(s.owed) == 0 {
		return nil
	}
	return s.fill(s.owed[0].Clip(0, s.owed[0].Address+backgroundStep), buffer)
}

func (s *space) fill(run images.Run, buffer []byte) error {
	if _, err := s.pages.ReadAt(buffer[:run.Length], int64(run.Offset)); err != nil {
		return fmt.Errorf("read saved pages: %w", err)
	}
	return s.put(run.Address, buffer[:run.Length])
}

// put halves a copy that the kernel refuses for spanning several memory areas.
func (s *space) put(address uint64, data []byte) error {
	copied, err := s.copy(address, data)
	if pages := uint64(len(data)) / pageSize; errors.Is(err, unix.ENOENT) && pages > 1 {
		half := pages / 2 * pageSize
		if err := s.put(address, data[:half]); err != nil {
			return err
		}
		return s.put(address+half, data[half:])
	}
	if errors.Is(err, unix.ENOENT) {
		// Had it been moved just now, a second try would give EAGAIN.
		if copied, err = s.copy(address, data); errors.Is(err, unix.ENOENT) {
			copied, err = pageSize, s.wake(address)
		}
	}
	if copied > 0 {
		s.owed.drop(address, address+copied)
		s.moves = nil // The kernel would have refused if any were under way.
	}
	if err != nil {
		return fmt.Errorf("fill the page at %#x: %w", address+copied, err)
	}
	return nil
}
