package repair

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/internal/thread"
)

// SocketOptions has the ways in which a socket differs from a new one. What the program left
// alone is not listed, and so follows the clone's own sysctls.
type SocketOptions struct {
	Descriptor
	// Options has the values by name. That of an option which chooses a network interface is the interface's name.
	Options map[string][]byte `json:"options,omitempty"`
	Groups  []Group           `json:"groups,omitempty"`
}

func inNetworkOf(root holdings.Root, work func() error) error {
	return thread.Join(fmt.Sprintf("/proc/%d/ns/net", root), work)
}

func noteSocketOptions(held *holdings.Holdings) (noted []SocketOptions, _ error) {
	if len(held.Sockets) == 0 {
		return nil, nil
	}
	reader := &optionReader{root: held.Root, defaults: map[holdings.SocketKind]int{}}
	defer reader.close()
	err := inNetworkOf(held.Root, func() error {
		for _, inode := range slices.Sorted(maps.Keys(held.Sockets)) {
			socket := held.Sockets[inode]
			if socket.LeavesPod {
				continue // A clone finds it closed.
			}
			options := SocketOptions{Descriptor: descriptorOf(socket.Descriptor), Options: map[string][]byte{}}
			if err := socket.Borrow(func(fd int) error { return reader.read(socket, fd, &options) }); err != nil {
				return err
			}
			if len(options.Options) > 0 || len(options.Groups) > 0 {
				noted = append(noted, options)
			}
		}
		return nil
	})
	return noted, err
}

// optionReader runs in a container's network namespace.
type optionReader struct {
	root holdings.Root
	// defaults has a new socket of each kind.
	defaults map[holdings.SocketKind]int
	// joined has the multicast groups that any socket is in, once they are needed.
	joined []joinedGroup
}

func (r *optionReader) close() {
	for _, fd := range r.defaults {
		_ = unix.Close(fd)
	}
}

func (r *optionReader) newSocket(kind holdings.SocketKind) (int, error) {
	if fd, ok := r.defaults[kind]; ok {
		return fd, nil
	}
	fd, err := unix.Socket(kind.Domain, kind.Type|unix.SOCK_CLOEXEC, kind.Protocol)
	if err == nil {
		r.defaults[kind] = fd
	}
	return fd, err
}

func (r *optionReader) read(socket *holdings.Socket, fd int, into *SocketOptions) error {
	fresh, err := r.newSocket(socket.SocketKind)
	if err != nil {
		return err
	}
	for _, group := range optionGroups {
		if !group.suits(socket) {
			continue
		}
		for _, o := range group.options {
			value := o.get(fd, group.level)
			if value == nil || bytes.Equal(value, o.get(fresh, group.level)) {
				continue
			}
			into.Options[o.name], err = o.toPortable(value)
			if err != nil {
				return fmt.Errorf("%s: %w", o.name, err)
			}
		}
	}
	if canMulticast(socket) {
		into.Groups, err = r.groupsOf(socket, fd)
	}
	return err
}

// get returns nil if the kernel or the socket lacks the option, or if no program can have set the value.
func (o option) get(fd, level int) []byte {
	value, err := getsockopt(fd, level, o.number, make([]byte, cmp.Or(o.bytes, 4)))
	if err != nil || o.max != 0 && binary.NativeEndian.Uint32(value) > o.max {
		return nil
	}
	return value
}

// getsockopt is for values of any type, which x/sys has no call for.
func getsockopt(fd, level, number int, buffer []byte) ([]byte, error) {
	length := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(number), uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&length)), 0)
	if errno != 0 {
		return nil, errno
	}
	return buffer[:length], nil
}

func (o option) toPortable(value []byte) ([]byte, error) {
	if o.value == plain {
		return value, nil
	}
	interfaces, err := net.Interfaces()
	for _, link := range interfaces {
		if slices.ContainsFunc(o.valuesFor(link), func(candidate []byte) bool { return bytes.Equal(candidate, value) }) {
			return []byte(link.Name), nil
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("no network interface goes by %x", value))
}

func (o option) fromPortable(value []byte) ([]byte, error) {
	if o.value == plain {
		return value, nil
	}
	link, err := net.InterfaceByName(string(value))
	if err != nil {
		return nil, fmt.Errorf("interface %q: %w", value, err)
	}
	values := o.valuesFor(*link)
	if len(values) == 0 {
		return nil, fmt.Errorf("interface %q has no IPv4 address", value)
	}
	return values[0], nil
}

// valuesFor returns the values by which the option can choose an interface.
func (o option) valuesFor(link net.Interface) (values [][]byte) {
	switch o.value {
	case interfaceIndex:
		return [][]byte{binary.NativeEndian.AppendUint32(nil, uint32(link.Index))}
	case bigEndianInterfaceIndex:
		return [][]byte{binary.BigEndian.AppendUint32(nil, uint32(link.Index))}
	}
	addresses, _ := link.Addrs() // The caller reports that it has none.
	for _, address := range addresses {
		if prefix, _ := netip.ParsePrefix(address.String()); prefix.Addr().Is4() {
			values = append(values, prefix.Addr().AsSlice())
		}
	}
	return values
}

func (c *Clone) setSocketOptions(sockets []SocketOptions) error {
	if len(sockets) == 0 {
		return nil
	}
	return inNetworkOf(c.root, func() error {
		if err := c.limitThread(); err != nil {
			return fmt.Errorf("take on the container's capabilities: %w", err)
		}
		for _, socket := range sockets {
			if err := c.borrow(socket.Descriptor, socket.set); err != nil {
				return fmt.Errorf("descriptor %d of process %d: %w", socket.FD, socket.Process, err)
			}
		}
		return nil
	})
}

// networkCapabilities are those that socket options ask for.
var networkCapabilities = map[string]int{
	"CAP_NET_ADMIN":     unix.CAP_NET_ADMIN,
	"CAP_NET_BROADCAST": unix.CAP_NET_BROADCAST,
	"CAP_NET_RAW":       unix.CAP_NET_RAW,
}

// limitThread has the kernel refuse the calling thread any option that the container could not set.
func (c *Clone) limitThread() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	kept := uint32(1) << unix.CAP_SYS_PTRACE // Borrowing a descriptor needs it.
	for name, number := range networkCapabilities {
		if c.has(name) {
			kept |= 1 << number
		}
	}
	sets[0].Effective &= kept
	sets[1].Effective = 0
	return unix.Capset(&header, &sets[0])
}

// set goes by the table, so a checkpoint can set no other option.
func (s SocketOptions) set(fd int) error {
	for _, group := range optionGroups {
		for _, o := range group.options {
			portable, ok := s.Options[o.name]
			if !ok {
				continue
			}
			value, err := o.fromPortable(portable)
			if err == nil && !bytes.Equal(value, o.get(fd, group.level)) {
				err = unix.SetsockoptString(fd, group.level, o.number, string(value))
			}
			if err != nil {
				return fmt.Errorf("%s: %w", o.name, err)
			}
		}
	}
	for _, group := range s.Groups {
		if err := group.join(fd); err != nil {
			return fmt.Errorf("join the multicast group %s on %q: %w", group.Address, group.Interface, err)
		}
	}
	return nil
}
