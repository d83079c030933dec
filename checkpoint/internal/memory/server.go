package memory

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

const (
	// criuFinished follows the last of the processes that CRIU announces.
	criuFinished     = 0x52535446
	maxAddressSpaces = 16384
)

// PageSource finds the pages that CRIU leaves out of a process, given its ID in the container.
type PageSource func(pid uint32) ([]images.Run, io.ReaderAt, error)

// server stands in for `criu lazy-pages`, which keeps the descriptors of forked
// children to itself and would not notice a checkpoint changing under it.
type server struct {
	memory PageSource
	// criu is the connection from `criu restore`, or -1 once that has finished.
	criu   int
	spaces []*addressSpace
	forks  forks
	buffer []byte
	// turn rotates the background loading among the spaces.
	turn int
}

func (s *server) criuIsRunning() bool { return s.criu >= 0 }

// Serve is the page server's main function. It returns when every page is loaded.
func (d Dir) Serve(memory PageSource) error {
	ignoreSignals()
	if err := d.serve(memory); err != nil {
		// Our descriptors stay open until the container is dead, in case the supervisor is gone.
		return d.killContainer(err.Error())
	}
	_ = send(peerFD, allDone) // Without a supervisor there is nobody to tell.
	// RemoveAll alone could fail if the wrapper wrote a file meanwhile. A rename is atomic.
	done := filepath.Join(filepath.Dir(string(d)), "done-"+filepath.Base(string(d)))
	return errors.Join(os.Rename(string(d), done), os.RemoveAll(done))
}

func (d Dir) serve(memory PageSource) (err error) {
	s := &server{memory: memory, forks: forks{dir: d, waiting: map[blockedThread]*waitingFork{}}}
	defer s.endPauses()
	s.buffer, err = unix.Mmap(-1, 0, backgroundChunkBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	s.criu, err = acceptCRIU()
	if err != nil {
		return err
	}
	for s.criuIsRunning() || len(s.spaces) > 0 {
		if err := s.serveOnce(); err != nil {
			return err
		}
	}
	return nil
}

// endPauses comes before a container is killed, which cannot end while one of its threads is traced.
func (s *server) endPauses() {
	s.forks.endRound()
	for _, sp := range s.spaces {
		sp.endPauses()
	}
}

func acceptCRIU() (int, error) {
	// If the wrapper gives up, it closes its end of the pipe, and that ends the poll too.
	fds := []unix.PollFd{{Fd: listenerFD, Events: unix.POLLIN}, {Fd: readyFD}}
	if err := poll(fds, -1); err != nil || fds[0].Revents == 0 {
		return 0, errors.Join(err, errors.New("CRIU never asked for pages"))
	}
	conn, _, err := unix.Accept(listenerFD)
	return conn, err
}

func poll(fds []unix.PollFd, timeoutMillis int) error {
	for {
		_, err := unix.Poll(fds, timeoutMillis)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// serveOnce answers every fault, and then loads one chunk in the background.
func (s *server) serveOnce() error {
	fds := []unix.PollFd{{Fd: int32(s.criu), Events: unix.POLLIN}} // poll ignores -1.
	for _, sp := range s.spaces {
		fds = append(fds, unix.PollFd{Fd: int32(sp.uffd), Events: unix.POLLIN})
	}
	timeoutMillis := 0
	if s.criuIsRunning() {
		timeoutMillis = 10
	}
	if err := poll(fds, timeoutMillis); err != nil {
		return err
	}
	for i, fd := range fds[1:] {
		if err := s.handleEvents(s.spaces[i], fd.Revents != 0); err != nil {
			return err
		}
	}
	s.forks.endRound()
	if fds[0].Revents != 0 {
		return s.readFromCRIU()
	}
	// Until CRIU has finished, the memory may not be in its place.
	if s.criuIsRunning() {
		return nil
	}
	sp := s.nextToLoad()
	err := sp.ignoreTransient(sp.fillNext(s.buffer))
	s.spaces = slices.DeleteFunc(s.spaces, (*addressSpace).closeIfLoaded)
	return err
}

// nextToLoad prefers the spaces that have a thread paused. Meanwhile, a child that calls exec needs next to no pages.
func (s *server) nextToLoad() *addressSpace {
	s.turn++
	paused := slices.DeleteFunc(slices.Clone(s.spaces), func(sp *addressSpace) bool { return len(sp.pauses) == 0 })
	if len(paused) > 0 {
		return paused[s.turn%len(paused)]
	}
	return s.spaces[s.turn%len(s.spaces)]
}

func (s *server) handleEvents(sp *addressSpace, readable bool) error {
	if readable {
		if err := s.readEventsAndForks(sp); err != nil {
			return err
		}
	}
	return sp.ignoreTransient(sp.answerFaults(s.buffer))
}

func (s *server) readEventsAndForks(sp *addressSpace) error {
	for {
		forkIsWaiting, err := sp.readEvents()
		if err != nil || !forkIsWaiting {
			return err
		}
		child, err := s.forks.accept(sp)
		if err != nil || child == nil {
			return err
		}
		if err := s.add(child); err != nil {
			return err
		}
	}
}

// ignoreTransient returns nil if a copy need only be tried again, or if the process is gone.
func (s *addressSpace) ignoreTransient(err error) error {
	switch {
	case errors.Is(err, unix.ESRCH): // The process has exited or called exec.
		s.pending = nil
		s.faults = nil
	case errors.Is(err, unix.ENOMEM):
		return errors.New("the container's memory limit is too low for its saved memory")
	case !errors.Is(err, unix.EAGAIN):
		return err
	}
	return nil
}

// closeIfLoaded leaves any further faults to the kernel.
func (s *addressSpace) closeIfLoaded() bool {
	if len(s.pending) > 0 {
		return false
	}
	_ = send(peerFD, uint32(s.uffd))
	_ = unix.Close(int(s.uffd))
	s.endPauses()
	return true
}

func (s *server) add(sp *addressSpace) error {
	s.spaces = append(s.spaces, sp)
	if len(s.spaces) > maxAddressSpaces {
		return fmt.Errorf("more than %d processes are waiting for memory", maxAddressSpaces)
	}
	return nil
}

// readFromCRIU reads a process's ID and then its descriptor. A zombie has a negative ID and no descriptor.
func (s *server) readFromCRIU() error {
	var message [4]byte
	n, _, err := unix.Recvfrom(s.criu, message[:], unix.MSG_WAITALL)
	if n != len(message) {
		return errors.Join(errors.New("CRIU gave up"), err)
	}
	pid := binary.NativeEndian.Uint32(message[:])
	if pid == criuFinished {
		s.criu = -1
		_, err := unix.Write(readyFD, []byte{0})
		return err
	}
	if int32(pid) < 0 {
		return nil
	}
	fd, err := receive(s.criu, message[:1])
	if err != nil || fd < 0 {
		return errors.Join(errors.New("CRIU sent no userfaultfd"), err)
	}
	if err := uffd(fd).handToSupervisor(); err != nil {
		return fmt.Errorf("reach the supervisor: %w", err)
	}
	runs, pages, err := s.memory(pid)
	if err != nil {
		return err
	}
	return s.add(&addressSpace{uffd: uffd(fd), pending: runs, pages: pages})
}
