package holdings

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// UnixSocket is what the kernel says of a Unix socket.
type UnixSocket struct {
	// Name is what it was bound to. An abstract one starts with a zero byte.
	Name string
	// PeerInode is that of the socket that it is connected to, and PeerName that one's name.
	PeerInode uint64
	PeerName  string
	// File is set if Name is a path.
	File *SocketFile

	isDatagram    bool
	isEstablished bool
	isShutDown    bool
	unsentBytes   uint32
	// unaccepted has the inode numbers of a listener's waiting clients, with zero for one that has closed its end.
	unaccepted []uint64
}

// SocketFile is the file that binding a socket made.
type SocketFile struct {
	Inode Inode
	// Path is where that name is now, or was when it was deleted.
	Path      string
	IsDeleted bool
	// Links counts its names.
	Links int
}

// These are from linux/unix_diag.h, which x/sys does not cover.
const (
	showName, showPeer, showUnaccepted, showQueues = 0x1, 0x4, 0x8, 0x10

	nameAttribute, peerAttribute, unacceptedAttribute, queuesAttribute, shutdownAttribute = 0, 2, 3, 4, 6
)

// unixRequest is a struct unix_diag_req.
type unixRequest struct {
	Family uint8
	_      [3]byte
	States uint32
	_      uint32
	Show   uint32
	_      [2]uint32
}

// unixReply is a struct unix_diag_msg.
type unixReply struct {
	_     uint8
	Type  uint8
	State uint8
	_     uint8
	Inode uint32
	_     [2]uint32
}

func (h *Holdings) describeUnixSockets() error {
	var all map[uint64]*UnixSocket
	for inode, s := range h.Sockets {
		if s.Domain != unix.AF_UNIX {
			continue
		}
		var err error
		if all == nil {
			all, err = listUnixSockets(int(h.Root))
			if err != nil {
				return fmt.Errorf("list Unix sockets: %w", err)
			}
		}
		s.Unix = all[inode]
		if s.Unix == nil {
			return s.Process.Refuse("has a Unix socket that was made outside the pod's network, which CRIU cannot save", "close it first")
		}
		peer := all[s.Unix.PeerInode]
		if peer == nil && s.Unix.PeerInode != 0 {
			return s.refuseForeignPeer()
		}
		if peer != nil {
			s.Unix.PeerName = peer.Name
		}
		if s.Unix.Name != "" && s.Unix.Name[0] != 0 {
			if err := s.Borrow(s.describeFile); err != nil {
				return fmt.Errorf("find the file of socket %q: %w", s.Unix.Name, err)
			}
		}
	}
	return nil
}

func (s *Socket) refuseForeignPeer() error {
	var name string
	_ = s.Borrow(func(fd int) error { // The refusal stands without a name.
		peer, err := unix.Getpeername(fd)
		if address, ok := peer.(*unix.SockaddrUnix); ok {
			name = address.Name
		}
		return err
	})
	return s.Process.refuseForNow(fmt.Sprintf("has a Unix socket connected to %q outside the pod's network, which CRIU cannot save", name), "connect it after the checkpoint, or use UDP")
}

func (s *Socket) describeFile(socket int) error {
	const siocUnixFile = unix.SIOCPROTOPRIVATE
	fd, err := unix.IoctlRetInt(socket, siocUnixFile)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	target, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
	name, isDeleted := strings.CutSuffix(target, deletedSuffix)
	s.Unix.File = &SocketFile{Inode: inodeOf(&stat), Path: name, IsDeleted: isDeleted, Links: int(stat.Nlink)}
	return err
}

// HasDatagramServer reports whether an address leads to a datagram socket in the container's network namespace.
func (r Root) HasDatagramServer(address *unix.SockaddrUnix) (has bool) {
	_ = thread.Join(fmt.Sprintf("/proc/%d/ns/net", r), func() error { // An error means no.
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		var stat unix.Stat_t
		if err := errors.Join(unix.Connect(fd, address), unix.Fstat(fd, &stat)); err != nil {
			return err
		}
		all, err := listUnixSockets(int(r))
		has = all[stat.Ino] != nil && all[all[stat.Ino].PeerInode] != nil
		return err
	})
	return has
}

// ForeignPeer finds a Unix socket among own that is connected to one which is not, and returns that one's name if it can be seen.
func (r Root) ForeignPeer(own map[uint64]bool) (name string, isFound bool, _ error) {
	all, err := listUnixSockets(int(r))
	waitsFor := map[uint64]uint64{}
	for listener, s := range all {
		for _, client := range s.unaccepted {
			waitsFor[client] = listener
		}
	}
	for inode, s := range all {
		peer := cmp.Or(s.PeerInode, waitsFor[inode])
		isConnected := peer != 0 || !s.isDatagram && s.isEstablished && !s.isShutDown
		if own[inode] && isConnected && !own[peer] {
			return cmp.Or(all[peer], &UnixSocket{}).Name, true, nil
		}
	}
	return "", false, err
}

// AbstractNames returns those of all sockets in a process's network namespace, in order. Each starts with a zero byte.
func AbstractNames(pid int) (names []string, _ error) {
	sockets, err := listUnixSockets(pid)
	for _, socket := range sockets {
		if socket.Name != "" && socket.Name[0] == 0 {
			names = append(names, socket.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

// listUnixSockets returns those in a process's network namespace, by inode number.
func listUnixSockets(pid int) (map[uint64]*UnixSocket, error) {
	request, err := binary.Append(nil, binary.NativeEndian, unixRequest{Family: unix.AF_UNIX, States: math.MaxUint32, Show: showName | showPeer | showUnaccepted | showQueues})
	if err != nil {
		return nil, err
	}
	var replies []netlink.Message
	err = thread.Join(fmt.Sprintf("/proc/%d/ns/net", pid), func() error {
		diag, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
		if err != nil {
			return err
		}
		defer diag.Close()
		replies, err = diag.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request})
		return err
	})
	if err != nil {
		return nil, err
	}
	sockets := map[uint64]*UnixSocket{}
	for _, reply := range replies {
		var header unixReply
		length, err := binary.Decode(reply.Data, binary.NativeEndian, &header)
		if err != nil {
			return nil, err
		}
		attributes, err := netlink.UnmarshalAttributes(reply.Data[length:])
		if err != nil {
			return nil, err
		}
		if header.Inode != 0 {
			sockets[uint64(header.Inode)] = newUnixSocket(header, attributes)
		}
	}
	return sockets, nil
}

func newUnixSocket(header unixReply, attributes []netlink.Attribute) *UnixSocket {
	s := &UnixSocket{isDatagram: header.Type == unix.SOCK_DGRAM, isEstablished: header.State == unix.BPF_TCP_ESTABLISHED}
	for _, attribute := range attributes {
		switch attribute.Type {
		case nameAttribute:
			s.Name = string(attribute.Data)
			if !strings.HasPrefix(s.Name, "\x00") {
				s.Name = unix.ByteSliceToString(attribute.Data)
			}
		case peerAttribute:
			s.PeerInode = uint64(binary.NativeEndian.Uint32(attribute.Data))
		case unacceptedAttribute:
			for inode := range slices.Chunk(attribute.Data, 4) {
				s.unaccepted = append(s.unaccepted, uint64(binary.NativeEndian.Uint32(inode)))
			}
		case queuesAttribute:
			s.unsentBytes = binary.NativeEndian.Uint32(attribute.Data[4:])
		case shutdownAttribute:
			const bothWays = 3
			s.isShutDown = attribute.Data[0] == bothWays
		}
	}
	return s
}

func (h *Holdings) checkUnixSockets() error {
	const accept = "try again once the server has accepted it"
	waitingHere := map[uint64]bool{}
	for _, s := range h.Sockets {
		if s.Unix == nil {
			continue
		}
		for _, client := range s.Unix.unaccepted {
			if client == 0 {
				return s.Process.refuseForNow(fmt.Sprintf("has not accepted a connection to the Unix socket %q that its client has already closed", s.Unix.Name), accept)
			}
			waitingHere[client] = true
		}
	}
	for inode, s := range h.Sockets {
		u := s.Unix
		if u == nil {
			continue
		}
		isUnaccepted := s.Type != unix.SOCK_DGRAM && u.isEstablished && u.PeerInode == 0 && !u.isShutDown
		if isUnaccepted && (u.unsentBytes > 0 || !waitingHere[inode]) {
			return s.Process.refuseForNow("has a Unix connection that was not accepted yet, and that holds data or leaves the container", accept)
		}
		// CRIU finds the directory of a relative name by cutting the name off the file's path.
		if u.File != nil && !path.IsAbs(u.Name) && !strings.HasSuffix(u.File.Path, path.Clean("/"+u.Name)) {
			return s.Process.Refuse(fmt.Sprintf("bound a Unix socket to the relative name %q, which no longer leads to it", u.Name), "bind it to an absolute path")
		}
	}
	return nil
}
