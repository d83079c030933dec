package memory

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

const (
	// faultWindowBytes is filled around a fault, since a round trip costs as much as several pages.
	faultWindowBytes = 64 << 10
	// wantInterval is between requests for one page, in case the first has come to nothing.
	wantInterval = 250 * time.Millisecond
)

// pageFault is one that has been read and not yet answered.
type pageFault struct {
	address uint64
	// wanted is when the downloader was last asked for its page.
	wanted time.Time
}

// answerFaults keeps those that it could not answer, for the next try. One that waits for the registry holds up no other.
func (s *addressSpace) answerFaults(buffer []byte, l *learner) (err error) {
	for i := 0; i < len(s.faults); {
		err = s.answerFault(&s.faults[i], buffer, l)
		switch {
		case err == nil:
			s.faults = slices.Delete(s.faults, i, i+1)
		case errors.Is(err, errNotArrived):
			i++
		default:
			return err
		}
	}
	return nil
}

func (s *addressSpace) answerFault(f *pageFault, buffer []byte, l *learner) error {
	run, isPending := s.pending.at(f.address)
	if !isPending {
		// The page was never touched, or was loaded or unmapped meanwhile.
		err := s.uffd.zero(f.address)
		if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENOENT) {
			return s.uffd.wake(f.address)
		}
		return err
	}
	window := s.windowAround(f.address, run, l != nil)
	if whole, _ := s.file.available(window); whole != window { // An error comes again below.
		var err error
		window, err = s.file.available(window.Clip(f.address, window.End()))
		if err != nil {
			return err
		}
	}
	if window.Length == 0 {
		if time.Since(f.wanted) > wantInterval {
			s.file.Arriving.Want(extentOf(run.Clip(f.address, f.address+pageSize)))
			f.wanted = time.Now()
		}
		return errNotArrived
	}
	s.lastWindow = window
	l.noteFault(s.file, window)
	return s.fill(window, buffer)
}

// windowAround grows while the process reads straight through its memory. Otherwise a learner must see each page.
func (s *addressSpace) windowAround(address uint64, run images.Run, isLearning bool) images.Run {
	switch {
	case address == s.lastWindow.End():
		return run.Clip(address, address+min(2*s.lastWindow.Length, chunkBytes))
	case isLearning:
		return run.Clip(address, address+pageSize)
	}
	start := address &^ (faultWindowBytes - 1)
	return run.Clip(start, start+max(faultWindowBytes, pageSize))
}
