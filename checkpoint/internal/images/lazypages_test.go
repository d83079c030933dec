package images

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/vma"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyPlainPrivateMemoryIsLazy(t *testing.T) {
	const private = unix.MAP_ANONYMOUS | unix.MAP_PRIVATE
	area := func(first, after uint64, flags, status uint32, advice uint64) *vma.VmaEntry {
		return &vma.VmaEntry{Start: new(first * pageSize), End: new(after * pageSize), Flags: &flags, Status: &status, Madv: &advice}
	}
	dir := writeDump(t, "abcdefghi.klmn")
	pages, err := os.ReadFile(filepath.Join(dir, "pages-14.img"))
	require.NoError(t, err)
	m, err := readPageMap(dir, pageMapName(1))
	require.NoError(t, err)
	m.runs[1].flags = pagePresent

	m.markLazy([]*vma.VmaEntry{
		area(12, 13, private, 0, 0),
		area(13, 14, private, areaShadowStack, 0),
		area(0, 1, unix.MAP_PRIVATE, 0, 0),
		area(1, 3, private, 0, 0),
		area(3, 4, private|unix.MAP_LOCKED, 0, 0),
		area(4, 5, private|unix.MAP_HUGETLB, 0, 0),
		area(5, 6, private, areaVDSO, 0),
		area(6, 7, private, 0, 1<<unix.MADV_DONTFORK),
		area(7, 8, private, 0, 1<<unix.MADV_WIPEONFORK),
		area(8, 11, private, 0, 1<<unix.MADV_HUGEPAGE),
	})
	require.NoError(t, m.write(dir, pageMapName(1)))

	runs, _, err := LazyPages(dir, 1)
	require.NoError(t, err)
	layout := []byte("..............")
	for _, run := range runs {
		for at := uint64(0); at < run.Length; at += pageSize {
			layout[(run.Address+at)/pageSize] = pages[run.Offset+at]
		}
	}
	require.Equal(t, ".bc.....i.k.m.", string(layout))
	require.Equal(t, Run{Address: 13 * pageSize, Length: pageSize, Offset: 12 * pageSize, flags: pagePresent}, m.runs[len(m.runs)-1])
}
