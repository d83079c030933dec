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
	criuFinished = 0x52535446
	maxSpaces    = 16384
)

// Memory finds the pages that CRIU leaves out of a process, given its ID in the container.
type Memory func(pid uint32) ([]images.Run, io.ReaderAt, error)

// server stands in for `criu lazy-pages`, which keeps the descriptors of forked
// children to itself and would not notice a checkpoint changing under it.
type server struct {
	memory Memory
	// criu is the connection from `criu restore`, or -1 once that has finished.
	criu   int
	spaces []*space
	buffer []byte
	turn   int
}

// Serve is the page server's main function. It returns when no page is owed.
func (d Dir) Serve(memory Memory) error {
	ignoreSignals()
	if err := serve(memory); err != nil {
		// Our own descriptors stay open until then, in case the supervisor is gone.
		return d.abandon(err.Error())
	}
	_ = send(peerFD, allDone) // Without a supervisor there is nobody to tell.
	// The rename is one step, which the wrapper's writing cannot get in the way of.
	done := filepath.Join(filepath.Dir(string(d)), "done-"+filepath.Base(string(d)))
	return errors.Join(os.Rename(string(d), done), os.RemoveAll(done))
}

func serve(memory Memory) (err error) {
	s := &server{memory: memory}
	if s.buffer, err = unix.Mmap(-1, 0, backgroundStep, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
		return err
	}
	if s.criu, err = acceptCRIU(); err != nil {
		return err
	}
	for s.criu >= 0 || len(s.spaces) > 0 {
		if err := s.step(); err != nil {
			return err
		}
	}
	return nil
}

func acceptCRIU() (int, error) {
	// Writing to the wrapper's pipe would fail if the wrapper has given up, and poll says so.
	fds := []unix.PollFd{{Fd: listenerFD, Events: unix.POLLIN}, {Fd: readyFD}}
	if err := poll(fds, -1); err != nil || fds[0].Revents == 0 {
		return 0, errors.Join(err, errors.New("CRIU never asked for pages"))
	}
	conn, _, err := unix.Accept(listenerFD)
	return conn, err
}

func poll(fds []unix.PollFd, timeout int) error {
	for {
		if _, err := unix.Poll(fds, timeout); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// step answers every fault, and then gives one process some pages unasked.
func (s *server) step() error {
	fds, timeout := []unix.PollFd{{Fd: int32(s.criu), Events: unix.POLLIN}}, 0
	for _, sp := range s.spaces {
		fds = append(fds, unix.PollFd{Fd: int32(sp.uffd), Events: unix.POLLIN})
	}
	if s.criu >= 0 {
		timeout = 10
	}
	if err := poll(fds, timeout); err != nil {
		return err
	}
	for i, fd := range fds[1:] {
		if err := s.attend(s.spaces[i], fd.Revents != 0); err != nil {
			return err
		}
	}
	if fds[0].Revents != 0 {
		return s.hearCRIU()
	}
	// Until CRIU has finished, the memory may not be in its place.
	if s.criu >= 0 {
		return nil
	}
	s.turn++
	sp := s.spaces[s.turn%len(s.spaces)]
	err := sp.excuse(sp.fillNext(s.buffer))
	s.spaces = slices.DeleteFunc(s.spaces, (*space).closeIfPaid)
	return err
}

func (s *server) attend(sp *space, hasNews bool) error {
	if hasNews {
		if err := sp.catchUp(func(parent *space, child uffd) error { return s.add(child, slices.Clone(parent.owed), parent.pages) }); err != nil {
			return err
		}
	}
	return sp.excuse(sp.answerFaults(s.buffer))
}

// excuse drops the errors that only mean "later" or "too late".
func (s *space) excuse(err error) error {
	switch {
	case errors.Is(err, unix.ESRCH): // The process has exited or called exec.
		s.owed, s.faults = nil, nil
	case errors.Is(err, unix.ENOMEM):
		return errors.New("the container's memory limit is too low for its saved memory")
	case !errors.Is(err, unix.EAGAIN):
		return err
	}
	return nil
}

// closeIfPaid leaves any further faults to the kernel.
func (s *space) closeIfPaid() bool {
	if len(s.owed) > 0 {
		return false
	}
	_ = send(peerFD, uint32(s.uffd))
	_ = unix.Close(int(s.uffd))
	return true
}

func (s *server) add(fd uffd, owed debt, pages io.ReaderAt) error {
	// Once the container runs, it is better served without a supervisor than not at all.
	if err := send(peerFD, uint32(fd), int(fd)); err != nil && s.criu >= 0 {
		return fmt.Errorf("reach the supervisor: %w", err)
	}
	if s.spaces = append(s.spaces, &space{uffd: fd, owed: owed, pages: pages}); len(s.spaces) > maxSpaces {
		return fmt.Errorf("more than %d processes are waiting for memory", maxSpaces)
	}
	return nil
}

// hearCRIU reads a process's ID and then its descriptor. A zombie has a negative ID and no descriptor.
func (s *server) hearCRIU() error {
	var message [4]byte
	if n, _, err := unix.Recvfrom(s.criu, message[:], unix.MSG_WAITALL); n != len(message) {
		return errors.Join(errors.New("CRIU gave up"), err)
	}
	pid := binary.NativeEndian.Uint32(message[:])
	if pid == criuFinished {
		s.criu = -1
		_, err := unix.Write(readyFD, []byte{0})
		return err
	} else if int32(pid) < 0 {
		return nil
	}
	fd, err := receive(s.criu, message[:1])
	if err != nil || fd < 0 {
		return errors.Join(errors.New("CRIU sent no userfaultfd"), err)
	}
	runs, pages, err := s.memory(pid)
	if err != nil {
		return err
	}
	return s.add(uffd(fd), runs, pages)
}
