package memory

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// The page server sends the supervisor a descriptor's number: with the descriptor
// to have it held, and alone to have it closed. allDone is no descriptor's number.
const allDone = ^uint32(0)

func send(socket int, number uint32, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(socket, binary.NativeEndian.AppendUint32(nil, number), rights, nil, unix.MSG_NOSIGNAL)
}

func (u uffd) handToSupervisor() error { return send(peerFD, uint32(u), int(u)) }

// receive fills message, and returns the descriptor that came with it, or -1.
func receive(socket int, message []byte) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, controlSize, flags, _, err := unix.Recvmsg(socket, message, control, unix.MSG_CMSG_CLOEXEC)
	switch {
	case err != nil:
		return -1, err
	case n != len(message):
		return -1, io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		return -1, unix.EMFILE
	case controlSize == 0:
		return -1, nil
	}
	return int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):])), nil
}

// Supervise is the supervisor's main function. The moment the last holder closes
// a userfaultfd, the pages not yet loaded read as zeros. So it holds a duplicate
// of each, and if the page server dies, faults block until the container is dead.
func (d Dir) Supervise() error {
	ignoreSignals()
	held := map[uint32]int{}
	for {
		var message [4]byte
		fd, err := receive(peerFD, message[:])
		number := binary.NativeEndian.Uint32(message[:])
		switch {
		case errors.Is(err, io.EOF):
			return d.killContainer("the page server died")
		case err != nil:
			return d.killContainer("the supervisor lost track of the page server: " + err.Error())
		case number == allDone:
			return nil
		case fd >= 0:
			held[number] = fd
		default:
			_ = unix.Close(held[number])
		}
	}
}
