package images

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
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

	entries, err := read[pstree.PstreeEntry](dir, "pstree.img", "PSTREE")
	require.NoError(t, err)
	require.Len(t, entries, 2)
	require.EqualValues(t, []byte{0xf8, 0x07, 42}, entries[1].ProtoReflect().GetUnknown())

	for _, bad := range [][]byte{nil, data[:len(data)-1], append(header("PSTREE"), 0xff, 0xff, 0xff, 0xff), header("FILES")} {
		_, err := split(bad, "PSTREE")
		require.Error(t, err)
	}
}

func TestEachTryAtARestoreFindsTheImagesUnedited(t *testing.T) {
	dir := newSample(t).write(t)
	for range 3 {
		set, err := OpenUnedited(dir)
		require.NoError(t, err)
		require.Equal(t, "/deleted", set.files[0].GetReg().GetName())
		set.files[0].Reg.Name = new("/edited")
		require.NoError(t, set.Save())
		require.NoError(t, set.EditMounts(func(mounts []*mnt.MntEntry) error {
			require.Equal(t, "/", mounts[0].GetMountpoint())
			mounts[0].Mountpoint = new("/edited")
			return nil
		}))
	}
}

func TestSetAddress(t *testing.T) {
	for _, c := range []struct {
		words   []uint32
		address string
	}{
		{words: make([]uint32, 1), address: "10.1.2.3"},
		{words: make([]uint32, 4), address: "fd00::7"},
	} {
		setAddress(c.words, netip.MustParseAddr(c.address))
		require.Equal(t, c.address, address(c.words).String())
	}
}

// writeDump makes a dump in which page i is filled with the i-th letter, or is in the parent ('^') or absent ('.').
func writeDump(t *testing.T, layout string) string {
	dir := t.TempDir()
	m := &pageMap{id: uint32(len(layout))}
	var pages []byte
	for i, letter := range []byte(layout) {
		run := Run{Address: uint64(i) * pageSize, Length: pageSize, flags: pageInParent}
		if letter == '.' {
			continue
		}
		if letter != '^' {
			run.flags = pagePresent | pageLazy
			pages = append(pages, bytes.Repeat([]byte{letter}, int(pageSize))...)
		}
		if last := len(m.runs) - 1; last >= 0 && m.runs[last].flags == run.flags && m.runs[last].End() == run.Address {
			m.runs[last].Length += pageSize
		} else {
			m.runs = append(m.runs, run)
		}
	}
	sample{"inventory.img": newSample(t)["inventory.img"]}.writeTo(t, dir)
	require.NoError(t, errors.Join(m.write(dir, pageMapName(1)), os.WriteFile(filepath.Join(dir, m.pagesFile()), pages, 0o600)))
	return dir
}

func TestFlattenTakesEachPageFromItsNewestDump(t *testing.T) {
	dest := t.TempDir()
	require.NoError(t, MergeRounds(t.Context(), dest, []string{writeDump(t, "^^^X.^^Y"), writeDump(t, "^M^^^^N"), writeDump(t, "abcdef")}))
	m, err := readPageMap(dest, pageMapName(1))
	require.NoError(t, err)
	pages, err := os.ReadFile(filepath.Join(dest, m.pagesFile()))
	require.NoError(t, err)
	layout := []byte("........")
	for _, run := range m.runs {
		for at := uint64(0); at < run.Length; at += pageSize {
			layout[(run.Address+at)/pageSize] = pages[run.Offset+at]
		}
	}
	require.Equal(t, "aMcX.fNY", string(layout))
	require.ErrorContains(t, MergeRounds(t.Context(), t.TempDir(), []string{writeDump(t, "^^"), writeDump(t, "a")}), "no round has")
}
