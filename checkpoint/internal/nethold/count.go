package nethold

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

const (
	clientsChain = "clients"
	// unroutedTTL is what a packet that the node itself sends still has on arrival. Routing a client's packet lowers its TTL.
	unroutedTTL = 64
)

// CountClients starts to count the TCP connections that come from outside the namespace. It
// leaves out those that the node itself makes, as kubelet does for its probes. Release ends it.
func (h Hold) CountClients() error {
	nodeAddresses, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	return thread.Join(h.Namespace, func() error {
		nft := new(nftables.Conn)
		table := nft.AddTable(h.table())
		// It comes after BlockNew's chain, so that a connection that is blocked does not count.
		priority := nftables.ChainPriorityRef(*nftables.ChainPriorityFilter + 1)
		chain := nft.AddChain(&nftables.Chain{Table: table, Name: clientsChain, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: priority})
		for _, f := range families {
			set := &nftables.Set{Table: table, Name: "node-" + f.name, KeyType: f.address}
			if err := f.addAddresses(nft, set, nodeAddresses); err != nil {
				return err
			}
			nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: f.acceptUnroutedFrom(set)})
		}
		rule := []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		}
		nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(rule, matchSYNFromOutside(), []expr.Any{&expr.Counter{}})})
		return nft.Flush()
	})
}

func (f family) addAddresses(nft *nftables.Conn, set *nftables.Set, addresses []net.Addr) error {
	var elements []nftables.SetElement
	for _, address := range addresses {
		prefix, _ := netip.ParsePrefix(address.String()) // An invalid one is of no family.
		if key := prefix.Addr().AsSlice(); len(key) == int(f.address.Bytes) {
			elements = append(elements, nftables.SetElement{Key: key})
		}
	}
	if err := addSet(nft, set, nil); err != nil {
		return err
	}
	return addInBatches(nft, set, elements)
}

// acceptUnroutedFrom is "saddr @set ttl 64 accept".
func (f family) acceptUnroutedFrom(set *nftables.Set) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{f.proto}},
		&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: f.sourceOffset, Len: f.address.Bytes, DestRegister: 1},
		&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
		&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: f.ttlOffset, Len: 1, DestRegister: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unroutedTTL}},
		&expr.Verdict{Kind: expr.VerdictAccept},
	}
}

// Clients returns the count since CountClients.
func (h Hold) Clients() (count uint64, _ error) {
	err := thread.Join(h.Namespace, func() error {
		rules, err := new(nftables.Conn).GetRules(h.table(), &nftables.Chain{Name: clientsChain})
		if err != nil {
			return err
		}
		for _, rule := range rules {
			for _, expression := range rule.Exprs {
				if counter, ok := expression.(*expr.Counter); ok {
					count = counter.Packets
					return nil
				}
			}
		}
		return errors.New("the nftables counter is gone")
	})
	return count, err
}
