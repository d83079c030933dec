package ready

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// The layout of linux/inet_diag.h, which x/sys does not cover.
const (
	// In a struct inet_diag_req_v2:
	requestBytes  = 56
	requestStates = 4
	// In a struct inet_diag_msg:
	replyPort    = 4
	replyAddress = 8
	replyEnd     = replyAddress + 16
)

// listListeners asks the kernel for the TCP listeners of a network namespace. That sends the pod nothing, and unlike
// /proc/net/tcp does not walk the node's whole table of connections. CRIU needs the same kernel module.
func listListeners(namespace string) (found []netip.AddrPort, _ error) {
	var conn *netlink.Conn
	err := thread.Join(namespace, func() (err error) {
		conn, err = netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	for family, addressBytes := range map[byte]int{unix.AF_INET: net.IPv4len, unix.AF_INET6: net.IPv6len} {
		request := make([]byte, requestBytes)
		request[0] = family
		request[1] = unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[requestStates:], 1<<unix.BPF_TCP_LISTEN)
		replies, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request})
		if err != nil {
			return nil, err
		}
		for _, reply := range replies {
			if len(reply.Data) >= replyEnd {
				address, _ := netip.AddrFromSlice(reply.Data[replyAddress : replyAddress+addressBytes])
				found = append(found, netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(reply.Data[replyPort:])))
			}
		}
	}
	return found, nil
}
