package holdings

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// These bound a look at a Unix socket's queue.
const (
	maxQueuedMessages = 1 << 20
	// maxPeekedBytes is more than the kernel allows in one message.
	maxPeekedBytes = 8 << 20
	// maxControlBytes has room for a message's 253 descriptors, and for its sender's credentials and label.
	maxControlBytes = 8 << 10
)

// SocketInode returns the inode number of a descriptor that is a socket.
func (d Descriptor) SocketInode() (uint64, bool) { return socketInode(d.Target) }

// EachInFlight shows visit a copy of each descriptor that was sent to a socket and not yet received. The queue stays as it is.
func (d Descriptor) EachInFlight(visit func(Descriptor) error) error {
	info, err := d.Info()
	count := int(info.Number("scm_fds", 10))
	if err != nil || count == 0 {
		return err
	}
	return d.Borrow(func(socket int) error {
		// A listener counts those of the connections that it has not accepted.
		if isListener, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); isListener != 0 {
			return nil
		}
		offset, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEEK_OFF)
		if err != nil {
			return err
		}
		// With an offset, each peek goes on where the last one ended.
		if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 0); err != nil {
			return err
		}
		return errors.Join(peekDescriptors(socket, count, visit), unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEEK_OFF, offset))
	})
}

func peekDescriptors(socket, count int, visit func(Descriptor) error) error {
	data, control := make([]byte, maxPeekedBytes), make([]byte, maxControlBytes)
	for range maxQueuedMessages {
		n, controlBytes, flags, _, err := unix.Recvmsg(socket, data, control, unix.MSG_PEEK|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			return fmt.Errorf("look at the descriptors in a socket's queue: %w", err)
		}
		seen, err := visitRights(control[:controlBytes], visit)
		if err != nil {
			return err
		}
		// The rest of a message that was cut would show its descriptors again.
		if n == len(data) || flags&unix.MSG_CTRUNC != 0 {
			break
		}
		if count -= seen; count <= 0 {
			return nil
		}
	}
	return errors.New("a socket's queue is too long to look at the descriptors in it")
}

// visitRights closes the descriptors that a message brought, and counts them.
func visitRights(control []byte, visit func(Descriptor) error) (count int, _ error) {
	messages, err := unix.ParseSocketControlMessage(control)
	self := &Process{PID: os.Getpid()}
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // Any other kind has none.
		for _, fd := range fds {
			d := Descriptor{Process: self, Number: fd}
			if err == nil {
				d.Target, err = os.Readlink(d.Link())
			}
			if err == nil {
				err = visit(d)
			}
			_ = unix.Close(fd)
		}
		count += len(fds)
	}
	return count, err
}
