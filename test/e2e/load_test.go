//go:build e2e

package e2e

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// largeHeaps are enough for a page server to take an eager restore. The second has a hole, and the third is read-only.
	largeHeaps = `def filled(mebibytes, advice):
    m = mmap.mmap(-1, mebibytes << 20, flags=mmap.MAP_PRIVATE); m.madvise(advice)
    for _ in range(mebibytes): m.write(os.urandom(1 << 20))
    return m
small, huge, fixed = filled(64, mmap.MADV_NOHUGEPAGE), filled(96, mmap.MADV_HUGEPAGE), filled(8, mmap.MADV_HUGEPAGE)
huge.madvise(mmap.MADV_DONTNEED, 9 << 20, 4096)
libc.mprotect(ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(fixed))), len(fixed), mmap.PROT_READ)`
	sumLargeHeaps = "[zlib.crc32(m) for m in (small, huge, fixed)]"
	kibibytesOf   = "def kib(field): return next(int(line.split()[1]) for line in open('/proc/self/smaps_rollup') if line.startswith(field))"
)

func TestLargeMemoryIsWholeAndKeepsItsHugePages(t *testing.T) {
	require.NotContains(t, readFile(t, "/sys/kernel/mm/transparent_hugepage/enabled"), "[never]")
	source := newPod(t, "app").run()
	source.eval("app", largeHeaps)
	source.eval("app", kibibytesOf)
	dir := source.checkpoint()
	sums := source.eval("app", sumLargeHeaps)
	source.remove()

	eager := source.clone().restore(dir)
	require.Zero(t, eager.helper("lazy-page-server"))
	resident, err := strconv.Atoi(eager.eval("app", "kib('Anonymous:')"))
	require.NoError(t, err)
	require.Greater(t, resident, 167<<10, "it ran before its memory was loaded")
	lazy := source.clone().lazily().restore(dir)
	lazy.awaitLoaded()
	for _, clone := range []*pod{eager, lazy} {
		clone.expect("app", sumLargeHeaps, sums)
		// How many the kernel has free varies.
		clone.expect("app", "kib('AnonHugePages:') > 0", "True")
		// An area that had been split could not be moved.
		clone.eval("app", "huge.resize(1 << 30)")
	}
}
