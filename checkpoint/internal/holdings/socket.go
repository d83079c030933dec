package holdings

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Socket is a socket and one of its descriptors.
type Socket struct {
	Descriptor
	SocketKind
	// IsConnection says that it is one end of a TCP connection, and LeavesPod that the other end has another address.
	IsConnection bool
	LeavesPod    bool
	// Unix is set for a Unix socket.
	Unix *UnixSocket
}

// SocketKind has the arguments of socket(2).
type SocketKind struct{ Domain, Type, Protocol int }

// KindOf asks the kernel about a socket of our own.
func KindOf(fd int) (kind SocketKind, _ error) {
	var domainErr, typeErr, protocolErr error
	kind.Domain, domainErr = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind.Type, typeErr = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	kind.Protocol, protocolErr = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	if err := errors.Join(domainErr, typeErr, protocolErr); err != nil {
		return kind, fmt.Errorf("read the kind of a socket: %w", err)
	}
	return kind, nil
}

// IsInternet reports whether the socket is one of IPv4 or IPv6.
func (k SocketKind) IsInternet() bool { return k.Domain == unix.AF_INET || k.Domain == unix.AF_INET6 }

// IsTCP reports whether the socket is one of TCP.
func (k SocketKind) IsTCP() bool { return k.IsInternet() && k.Type == unix.SOCK_STREAM }

func socketInode(target string) (uint64, bool) {
	digits, ok := strings.CutPrefix(target, "socket:[")
	inode, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	return inode, ok && err == nil
}

func (h *Holdings) addSocket(d Descriptor, inode uint64) error {
	if h.Sockets[inode] != nil {
		return nil
	}
	s := &Socket{Descriptor: d}
	return d.Borrow(func(fd int) (err error) {
		s.SocketKind, err = KindOf(fd)
		if err != nil {
			return err
		}
		if s.IsTCP() {
			local, _ := unix.Getsockname(fd)
			remote, _ := unix.Getpeername(fd) // A listener has none.
			s.IsConnection = remote != nil
			s.LeavesPod = s.IsConnection && addressOf(remote) != addressOf(local) && !addressOf(remote).IsLoopback()
		}
		h.Sockets[inode] = s
		return s.check(fd)
	})
}

func addressOf(address unix.Sockaddr) netip.Addr {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(a.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(a.Addr).Unmap()
	}
	return netip.Addr{}
}

func (s *Socket) check(fd int) error {
	switch s.Domain {
	case unix.AF_INET, unix.AF_INET6:
		return s.checkInternet(fd)
	case unix.AF_NETLINK:
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ready > 0 {
			return s.Process.refuseForNow("has unread messages in a netlink socket, which CRIU cannot save", "have it read them or close the socket")
		}
		return nil
	case unix.AF_UNIX, unix.AF_PACKET:
		return nil
	}
	return s.Process.Refuse(fmt.Sprintf("has a socket of address family %d, which CRIU cannot save", s.Domain), "close it first")
}

func (s *Socket) checkInternet(fd int) error {
	if s.Type == unix.SOCK_RAW {
		return nil
	}
	switch s.Protocol {
	case unix.IPPROTO_TCP:
		upperLayer, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_ULP)
		if upperLayer != "" && !s.LeavesPod {
			return s.Process.Refuse("has kernel TLS on a connection inside the pod, which CRIU would restore without it", "close the connection first, or turn kernel TLS off")
		}
	case unix.IPPROTO_UDP, unix.IPPROTO_UDPLITE:
		if corked, _ := unix.GetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_CORK); corked != 0 {
			return s.Process.refuseForNow("has a UDP socket with UDP_CORK set, which CRIU cannot save", "have it clear the option")
		}
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
	case unix.IPPROTO_MPTCP:
		return s.Process.Refuse("has a Multipath TCP socket, which CRIU cannot save", askToPrepare+", and do not ask for it with GODEBUG or net.mptcp.enabled")
	default:
		return s.Process.Refuse(fmt.Sprintf("has a socket of IP protocol %d, which CRIU cannot save", s.Protocol), "close it first")
	}
	return nil
}
