package holdings

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
)

// Connections lists the TCP connections of the containers, which share
// a network namespace. Other sockets in that namespace are left out.
func Connections(containers []*Holdings) ([]nethold.Connection, error) {
	if !slices.ContainsFunc(containers, func(h *Holdings) bool { return len(h.Sockets) > 0 }) {
		return nil, nil
	}
	proc, err := procfs.NewFS(fmt.Sprintf("/proc/%d", containers[0].Root))
	if err != nil {
		return nil, err
	}
	var connections []nethold.Connection
	//nolint:staticcheck // Unlike netlink, these need no sock_diag module and no change of namespace.
	for _, table := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} {
		rows, err := table()
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // IPv6 may be off.
			return nil, fmt.Errorf("list TCP sockets: %w", err)
		}
		for _, row := range rows {
			if row.RemPort != 0 && slices.ContainsFunc(containers, func(h *Holdings) bool { return h.Sockets[row.Inode] != nil }) {
				connections = append(connections, nethold.Connection{Local: endpoint(row.LocalAddr, row.LocalPort), Remote: endpoint(row.RemAddr, row.RemPort)})
			}
		}
	}
	return connections, nil
}

func endpoint(ip net.IP, port uint64) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}

// LeaveRepairMode makes the processes' TCP sockets usable again after a CRIU
// that was killed. It does what it can; a socket that it misses fails its owner's
// next call, as it would have anyway.
func LeaveRepairMode(pids []int) {
	processes, _ := List(pids)
	for _, p := range processes {
		for _, d := range p.Descriptors {
			if _, ok := socketInode(d.Target); ok {
				_ = d.Borrow(leaveRepairMode)
			}
		}
	}
}

func leaveRepairMode(socket int) error {
	on, err := unix.GetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_REPAIR)
	if err != nil || on == 0 {
		return err
	}
	return unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF)
}
