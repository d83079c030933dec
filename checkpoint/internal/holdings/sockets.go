package holdings

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
)

// Connections lists the TCP connections of the containers, which share
// a network namespace. Other sockets in that namespace are left out.
func Connections(containers []*Holdings) ([]nethold.Connection, error) {
	if !slices.ContainsFunc(containers, func(h *Holdings) bool { return len(h.sockets) > 0 }) {
		return nil, nil
	}
	proc, err := procfs.NewFS(fmt.Sprintf("/proc/%d", containers[0].firstPID))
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
			if row.RemPort != 0 && slices.ContainsFunc(containers, func(h *Holdings) bool { return h.sockets[row.Inode] }) {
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
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		if err != nil {
			continue
		}
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		fds, _ := p.FileDescriptors()
		for _, fd := range fds {
			target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd))
			if _, ok := socketInode(target); ok {
				leaveRepairMode(pidfd, int(fd))
			}
		}
		_ = unix.Close(pidfd)
	}
}

func leaveRepairMode(pidfd, fd int) {
	socket, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err != nil {
		return
	}
	if on, err := unix.GetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_REPAIR); err == nil && on != 0 {
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF)
	}
	_ = unix.Close(socket)
}
