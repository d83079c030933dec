package format

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// minKnownSize leaves out the files that are read in no time.
	minKnownSize = 1 << 20
	maxKnown     = 4096
)

// known has the checksums of the large files that this process has written or
// checked. They hold for as long as a file keeps its identity.
var known = struct {
	sync.Mutex
	sums map[identity][]uint32
}{sums: map[identity][]uint32{}}

func isKnown(id identity, sums []uint32) bool {
	known.Lock()
	defer known.Unlock()
	have, ok := known.sums[id]
	return ok && slices.Equal(have, sums)
}

func remember(f *os.File, id identity, sums []uint32) {
	if id.Size < minKnownSize || !isLocal(f) {
		return
	}
	known.Lock()
	defer known.Unlock()
	for other := range known.sums {
		if len(known.sums) < maxKnown {
			break
		}
		delete(known.sums, other)
	}
	known.sums[id] = sums
}

// isLocal reports whether every change to a file passes through this kernel, and so moves its change time.
func isLocal(f *os.File) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(int(f.Fd()), &fs) == nil && slices.Contains([]int64{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
	}, fs.Type)
}
