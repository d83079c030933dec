package images

import (
	"net/netip"
	"os"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/pstree"
	"github.com/stretchr/testify/require"
)

func TestEditKeepsUnknownFields(t *testing.T) {
	entry := &pstree.PstreeEntry{Pid: new(uint32(1)), Ppid: new(uint32(0)), Pgid: new(uint32(1)), Sid: new(uint32(1))}
	entry.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 42})
	dir := t.TempDir()
	require.NoError(t, write(dir, "pstree.img", "PSTREE", entry, entry))
	data, err := os.ReadFile(dir + "/pstree.img")
	require.NoError(t, err)

	entries, err := decode[pstree.PstreeEntry](data, "PSTREE")
	require.NoError(t, err)
	require.Len(t, entries, 2)
	require.EqualValues(t, []byte{0xf8, 0x07, 42}, entries[1].ProtoReflect().GetUnknown())

	for _, bad := range [][]byte{nil, data[:len(data)-1], append(header("PSTREE"), 0xff, 0xff, 0xff, 0xff), header("FILES")} {
		_, err := decode[pstree.PstreeEntry](bad, "PSTREE")
		require.Error(t, err)
	}
}

func TestSetAddress(t *testing.T) {
	for _, c := range []struct {
		words   []uint32
		address string
	}{{make([]uint32, 1), "10.1.2.3"}, {make([]uint32, 4), "fd00::7"}} {
		setAddress(c.words, netip.MustParseAddr(c.address))
		require.Equal(t, c.address, address(c.words).String())
	}
}
