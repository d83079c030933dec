package repair

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

func TestOnlyAFileIDThatSQLiteRefersToIsFound(t *testing.T) {
	const base, device, inode, fd, otherFD = 0x7000, 41, 977, 5, 6
	process := &holdings.Process{InnerPID: 1}
	files := []holdings.File{
		{Descriptor: holdings.Descriptor{Process: process, Number: fd}, Inode: holdings.Inode{Device: device, Number: inode}},
		{Descriptor: holdings.Descriptor{Process: process, Number: otherFD}, Inode: holdings.Inode{Device: device, Number: inode + 1}},
	}
	find := func(words ...uint64) []FileID {
		memory, err := binary.Append(nil, binary.NativeEndian, words)
		require.NoError(t, err)
		found, err := findFileIDs(files, func(visit images.MemoryVisitor) error {
			visit(base, memory)
			return nil
		})
		require.NoError(t, err)
		return found
	}

	want := []FileID{{Descriptor: Descriptor{Process: 1, FD: fd}, Address: base, Device: device, Inode: inode}}
	require.Equal(t, want, find(device, inode, base, fd))
	require.Equal(t, want, find(device, inode, base, fd, base, fd, device, inode), "two connections and a bystander")
	for name, nearMiss := range map[string][]uint64{
		"no pointer":                {device, inode, 0, fd},
		"a pointer into the middle": {device, inode, base + 8, fd},
		"another file's descriptor": {device, inode, base, otherFD},
		"no descriptor":             {device, inode, base, 99},
		"another device":            {device + 1, inode, base, fd},
		"the numbers swapped":       {inode, device, base, fd},
		"the numbers apart":         {device, 0, inode, base, fd},
	} {
		require.Empty(t, find(nearMiss...), name)
	}
}
