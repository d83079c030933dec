package nethold

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// These are from linux/sock_diag.h and linux/inet_diag.h, which x/sys does not cover.
const sockDestroy = 21

// socketID is a struct inet_diag_sockid. Ports and addresses are in network order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// socketRequest is a struct inet_diag_req_v2.
type socketRequest struct {
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// socketReply is a struct inet_diag_msg.
type socketReply struct {
	_     [4]byte
	ID    socketID
	_     [4]uint32
	Inode uint32
}

// DropOrphans ends those of the connections whose local end no process has any more. Under a hold such a socket cannot
// deliver its FIN, so it would keep its address from the next restore, and later close that one's connection.
// It does nothing on a kernel without CONFIG_INET_DIAG_DESTROY, or if the namespace is gone.
func DropOrphans(namespace string, connections []Connection) error {
	err := thread.Join(namespace, func() error {
		diag, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
		if err != nil {
			return err
		}
		defer diag.Close()
		for _, connection := range connections {
			// ENOENT and ESTALE say that the socket has gone.
			if err := dropOrphan(diag, connection); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
				return err
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EPROTONOSUPPORT) {
		return fmt.Errorf("end the connections of killed processes: %w", err)
	}
	return nil
}

func dropOrphan(diag *netlink.Conn, connection Connection) error {
	const anyCookie = math.MaxUint32
	request := socketRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{anyCookie, anyCookie}}}
	if connection.Local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], connection.Local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], connection.Remote.Port())
	copy(request.ID.Local[:], connection.Local.Addr().AsSlice())
	copy(request.ID.Remote[:], connection.Remote.Addr().AsSlice())

	replies, err := execute(diag, unix.SOCK_DIAG_BY_FAMILY, netlink.Request, request)
	if err != nil || len(replies) == 0 {
		return err
	}
	var found socketReply
	if _, err := binary.Decode(replies[0].Data, binary.NativeEndian, &found); err != nil {
		return err
	}
	if found.Inode != 0 {
		return nil // It is a listener or, on the host network, the connection of the original pod.
	}
	request.ID.Cookie = found.ID.Cookie
	_, err = execute(diag, sockDestroy, netlink.Request|netlink.Acknowledge, request)
	return err
}

func execute(diag *netlink.Conn, kind netlink.HeaderType, flags netlink.HeaderFlags, request socketRequest) ([]netlink.Message, error) {
	data, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return nil, err
	}
	return diag.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: flags}, Data: data})
}
