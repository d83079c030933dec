package nethold

import (
	"encoding/binary"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// BlockNew drops the first packet of every TCP connection from outside the namespace,
// for at most the given time. Clients send it again. Release ends it.
func (h Hold) BlockNew(limit time.Duration) error {
	const loopback, flagsOffset, syn, ack = 1, 13, 0x02, 0x10
	return thread.Join(h.Namespace, func() error {
		nft := new(nftables.Conn)
		table := nft.AddTable(h.table())
		chain := nft.AddChain(&nftables.Chain{Table: table, Name: "in", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter})
		// The protocol is matched through a set because only a set's element can expire.
		set := &nftables.Set{Table: table, Name: "barred", HasTimeout: true, Timeout: limit, KeyType: nftables.TypeInetProto}
		if err := nft.AddSet(set, []nftables.SetElement{{Key: []byte{unix.IPPROTO_TCP}}}); err != nil {
			return err
		}
		nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIF, Register: 1},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, loopback)},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
			&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1, DestRegister: 1},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{syn}},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
		return nft.Flush()
	})
}
