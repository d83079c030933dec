package prepare

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/thread"
	"github.com/cri-shim/cri-shim/runtime"
)

// adaptSockets moves the sockets to the new pod's addresses, and closes every
// connection whose other end is not in the checkpoint. It returns the holds for the rest.
func (p *Preparation) adaptSockets() (map[string]plan.Hold, error) {
	moves := addressMoves(p.Checkpoint.IPs, p.Pod.IPs())
	ends := map[nethold.Connection]bool{}
	for _, t := range p.everyone() {
		t.images.Readdress(moves)
		for _, c := range t.images.Connections() {
			ends[c] = true
		}
	}
	netns, _ := runtime.Namespace(p.Pod.Spec, specs.NetworkNamespace)
	holds := map[string]plan.Hold{}
	for _, t := range p.everyone() {
		t.images.Disconnect(func(c nethold.Connection) bool { return !p.CloseTCP && ends[c.Reverse()] })
		if err := checkAddresses(netns, t.images.Bound()); err != nil {
			return nil, fault.InContainer(t.record.Name, err)
		}
		if kept := t.images.Connections(); len(kept) > 0 {
			holds[t.record.Name] = plan.Hold{Hold: nethold.Hold{Namespace: netns, Name: fmt.Sprint(p.Pod.Status.GetId(), "-", t.index)}, Connections: kept}
		}
	}
	return holds, nil
}

// addressMoves pairs each old address with the new one of its family.
func addressMoves(before, after []string) map[netip.Addr]netip.Addr {
	moves := map[netip.Addr]netip.Addr{}
	for _, old := range before {
		from, _ := netip.ParseAddr(old)
		for _, current := range after {
			if to, _ := netip.ParseAddr(current); from.IsGlobalUnicast() && from.BitLen() == to.BitLen() {
				moves[from] = to
			}
		}
	}
	return moves
}

// checkAddresses names a missing address, which CRIU's own error does not.
func checkAddresses(netns string, bound []netip.AddrPort) error {
	if len(bound) == 0 {
		return nil
	}
	var local []net.Addr
	err := thread.Join(netns, func() (err error) {
		local, err = net.InterfaceAddrs()
		return err
	})
	if err != nil {
		return fmt.Errorf("list the pod's addresses: %w", err)
	}
	have := map[netip.Addr]bool{}
	for _, address := range local {
		prefix, _ := netip.ParsePrefix(address.String())
		have[prefix.Addr()] = true
	}
	for _, b := range bound {
		if !have[b.Addr()] {
			return fault.New(codes.FailedPrecondition, "a socket is bound to %s, an address that the new pod does not have; have the program listen on all addresses", b)
		}
	}
	return nil
}
