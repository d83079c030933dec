package images

import (
	"encoding/binary"
	"net/netip"

	skinet "github.com/checkpoint-restore/go-criu/v7/crit/images/sk-inet"
	skopts "github.com/checkpoint-restore/go-criu/v7/crit/images/sk-opts"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
)

func (s *Set) sockets(yield func(*skinet.InetSkEntry) bool) {
	for _, f := range s.files {
		if f.GetIsk() != nil && !yield(f.GetIsk()) {
			return
		}
	}
}

// address reads the words of an address, which hold its bytes in network order.
func address(words []uint32) netip.Addr {
	var raw []byte
	for _, word := range words {
		raw = binary.NativeEndian.AppendUint32(raw, word)
	}
	addr, _ := netip.AddrFromSlice(raw)
	return addr.Unmap()
}

// setAddress keeps the prefix of an IPv4 address that is mapped into IPv6.
func setAddress(words []uint32, addr netip.Addr) {
	raw := addr.AsSlice()
	tail := words[len(words)-len(raw)/4:]
	for i := range tail {
		tail[i] = binary.NativeEndian.Uint32(raw[4*i:])
	}
}

// connection returns the ends of a connected TCP socket, and false for any other socket.
func connection(sk *skinet.InetSkEntry) (nethold.Connection, bool) {
	if sk.GetProto() != unix.IPPROTO_TCP || sk.GetType() != unix.SOCK_STREAM || sk.GetDstPort() == 0 {
		return nethold.Connection{}, false
	}
	return nethold.Connection{
		Local:  netip.AddrPortFrom(address(sk.GetSrcAddr()), uint16(sk.GetSrcPort())),
		Remote: netip.AddrPortFrom(address(sk.GetDstAddr()), uint16(sk.GetDstPort())),
	}, true
}

// Readdress moves sockets from the old pod's addresses to the new pod's.
func (s *Set) Readdress(moves map[netip.Addr]netip.Addr) {
	for sk := range s.sockets {
		for _, words := range [][]uint32{sk.GetSrcAddr(), sk.GetDstAddr()} {
			if to, ok := moves[address(words)]; ok && to.BitLen() == address(words).BitLen() {
				setAddress(words, to)
			}
		}
	}
}

// LinkLocalAddresses returns the IPv6 link-local addresses that sockets are bound to, with the names of their interfaces.
func (s *Set) LinkLocalAddresses() map[netip.Addr]string {
	addresses := map[netip.Addr]string{}
	for sk := range s.sockets {
		if addr := address(sk.GetSrcAddr()); addr.Is6() && addr.IsLinkLocalUnicast() {
			addresses[addr] = sk.GetIfname()
		}
	}
	return addresses
}

// Connections lists the TCP connections.
func (s *Set) Connections() (all []nethold.Connection) {
	for sk := range s.sockets {
		if c, ok := connection(sk); ok {
			all = append(all, c)
		}
	}
	return all
}

// Disconnect turns each TCP connection that is not to be kept, or was saved without
// its state, into a socket that is shut down. Its owner then gets an error at once.
func (s *Set) Disconnect(keep func(nethold.Connection) bool) {
	savedWithoutState := s.inventory.GetTcpClose()
	s.inventory.TcpClose = nil
	for sk := range s.sockets {
		if c, ok := connection(sk); ok && (savedWithoutState || !keep(c)) {
			sk.State = new(uint32(unix.BPF_TCP_CLOSE))
			sk.SrcPort = new(uint32(0))
			sk.DstPort = new(uint32(0))
			sk.Shutdown = skopts.SkShutdown_BOTH.Enum()
			clear(sk.SrcAddr)
			clear(sk.DstAddr)
		}
	}
}

// BoundAddresses lists the addresses that sockets need the pod to have.
func (s *Set) BoundAddresses() (all []netip.AddrPort) {
	for sk := range s.sockets {
		addr := address(sk.GetSrcAddr())
		if sk.GetSrcPort() != 0 && !sk.GetIpOpts().GetFreebind() && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast()) {
			all = append(all, netip.AddrPortFrom(addr, uint16(sk.GetSrcPort())))
		}
	}
	return all
}
