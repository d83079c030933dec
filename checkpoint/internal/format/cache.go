package format

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// minCachedBytes leaves out the files that are quick to read.
	minCachedBytes = 1 << 20
	maxCachedFiles = 4096
)

// checksumCache has the checksums of large files, which hold for as long as a file keeps its identity.
type checksumCache struct {
	mu   sync.Mutex
	sums map[identity][]uint32
}

// cache spares every restore after the first, or after a capture, the reading of the
// pages. It belongs to the process because it holds facts about the node's files, which
// are the same whichever Checkpoint, store or transfer learnt them.
var cache = checksumCache{sums: map[identity][]uint32{}}

func (c *checksumCache) has(id identity, sums []uint32) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, ok := c.sums[id]
	return ok && slices.Equal(cached, sums)
}

func (c *checksumCache) add(f *os.File, id identity, sums []uint32) {
	if id.Size < minCachedBytes || !isLocal(f) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for arbitrary := range c.sums {
		if len(c.sums) < maxCachedFiles {
			break
		}
		delete(c.sums, arbitrary)
	}
	c.sums[id] = sums
}

// isLocal reports whether every change to a file passes through this kernel, and so moves its change time.
func isLocal(f *os.File) bool {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &fs); err != nil {
		return false
	}
	return slices.Contains([]int64{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
	}, fs.Type)
}
