package ready

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// The layout of linux/inet_diag.h, which x/sys does not cover. Offsets are from the end of the netlink header.
const (
	requestBytes = 56
	// In a struct inet_diag_req_v2:
	requestStates  = 4
	requestPort    = 8
	requestAddress = 12
	requestCookie  = 48
	// In a struct inet_diag_msg:
	replyPort    = 4
	replyAddress = 8
	replyEnd     = replyAddress + 16
)

// maxDumpReads bounds a list of listeners to some thousands.
const maxDumpReads = 64

// socketTable asks the kernel about the TCP listeners of one network namespace. That sends the pod nothing, and unlike
// /proc/net/tcp does not walk the node's whole table of connections. CRIU needs the same kernel module.
//
// The kernel queues its reply before the request returns, so nothing here waits.
type socketTable struct {
	fd     int
	buffer []byte
}

// openSocketTable is of the calling thread's namespace.
func openSocketTable() (*socketTable, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	return &socketTable{fd: fd, buffer: make([]byte, 8<<10)}, nil
}

func (t *socketTable) close() { _ = unix.Close(t.fd) }

func listenerRequest(at netip.AddrPort, flags uint16) []byte {
	message := make([]byte, unix.NLMSG_HDRLEN+requestBytes)
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	binary.NativeEndian.PutUint16(message[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(message[6:], unix.NLM_F_REQUEST|flags)
	request := message[unix.NLMSG_HDRLEN:]
	request[0] = unix.AF_INET6
	if at.Addr().Is4() {
		request[0] = unix.AF_INET
	}
	request[1] = unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(request[requestStates:], 1<<unix.BPF_TCP_LISTEN)
	binary.BigEndian.PutUint16(request[requestPort:], at.Port())
	copy(request[requestAddress:], at.Addr().AsSlice())
	binary.NativeEndian.PutUint64(request[requestCookie:], math.MaxUint64) // Any socket will do.
	return message
}

// hasListener sends a listenerRequest without flags. The kernel makes the lookup that it would for a new connection.
func (t *socketTable) hasListener(request []byte) (bool, error) {
	if _, err := unix.Write(t.fd, request); err != nil {
		return false, err
	}
	size, err := unix.Read(t.fd, t.buffer)
	if err != nil {
		return false, err
	}
	return size >= unix.NLMSG_HDRLEN && binary.NativeEndian.Uint16(t.buffer[4:]) == unix.SOCK_DIAG_BY_FAMILY, nil
}

// listeners returns those of one address family, which is that of the given address.
func (t *socketTable) listeners(family netip.Addr) (found []netip.AddrPort, _ error) {
	if _, err := unix.Write(t.fd, listenerRequest(netip.AddrPortFrom(family, 0), unix.NLM_F_DUMP)); err != nil {
		return nil, err
	}
	for range maxDumpReads {
		size, err := unix.Read(t.fd, t.buffer)
		if err != nil {
			return found, err
		}
		messages, err := syscall.ParseNetlinkMessage(t.buffer[:size])
		if err != nil {
			return found, err
		}
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(message.Data) < replyEnd {
				return found, nil
			}
			address, _ := netip.AddrFromSlice(message.Data[replyAddress : replyAddress+family.BitLen()/8])
			found = append(found, netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(message.Data[replyPort:])))
		}
	}
	return found, errors.New("too many listeners")
}
