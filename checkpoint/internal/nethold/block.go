package nethold

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// UntilReleased is the timeout of a block that does not expire.
const UntilReleased time.Duration = 0

// BlockNew drops the first packet of every TCP connection from outside the namespace,
// for at most the given time. Clients send it again. Release ends the block. It may be repeated.
func (h Hold) BlockNew(timeout time.Duration) error {
	return thread.Join(h.Namespace, func() error {
		nft := new(nftables.Conn)
		table := nft.AddTable(h.table())
		chain := nft.AddChain(&nftables.Chain{Table: table, Name: "block", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter})
		nft.FlushChain(chain)
		// The protocol is matched through a set because only a set's element can expire.
		set := &nftables.Set{Table: table, Name: "blocked", HasTimeout: timeout != UntilReleased, Timeout: timeout, KeyType: nftables.TypeInetProto}
		if err := addSet(nft, set, []nftables.SetElement{{Key: []byte{unix.IPPROTO_TCP}}}); err != nil {
			return err
		}
		rule := []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
		}
		nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(rule, matchSYNFromOutside(), []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}})})
		return nft.Flush()
	})
}

// matchSYNFromOutside is "iif != lo tcp flags & (syn|ack) == syn", for a packet that is known to be TCP.
func matchSYNFromOutside() []expr.Any {
	const (
		loopbackIndex = 1
		flagsOffset   = 13
		syn           = 0x02
		ack           = 0x10
	)
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIF, Register: 1},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, loopbackIndex)},
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1, DestRegister: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{syn}},
	}
}
