package format

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/statefile"
)

const (
	// minCachedBytes leaves out the files that are quick to read.
	minCachedBytes = 1 << 20
	maxCachedFiles = 4096
)

// knownSums are the checksums of a large file, which hold for as long as it keeps its identity.
// They do not outlast a boot, since another kernel may have had the disk in between.
type knownSums struct {
	Boot     string   `json:"boot"`
	Identity identity `json:"identity"`
	Sums     []uint32 `json:"crc32c"`
}

var knownSumsFile = statefile.Format[knownSums]{Version: 1}

// checksumCache has a record for each file, so that the daemon, its successor and the commands can share it without a lock.
type checksumCache struct{ dir atomic.Pointer[string] }

// cache spares every restore after the first, or after a capture or a pull, the reading of the
// pages. It belongs to the process because it holds facts about the node's files, which
// are the same whichever Checkpoint, store or transfer learnt them.
var cache checksumCache

// RememberChecksumsIn names a root-only directory for what this process verifies. Without one, it reads a file each time.
func RememberChecksumsIn(dir string) { cache.dir.Store(&dir) }

func (c *checksumCache) path(id identity) (path string, isUsed bool) {
	dir := c.dir.Load()
	if dir == nil || id.Size < minCachedBytes {
		return "", false
	}
	return filepath.Join(*dir, fmt.Sprintf("%d-%d.json", id.Device, id.Inode)), true
}

func (c *checksumCache) has(id identity, sums []uint32) bool {
	path, isUsed := c.path(id)
	if !isUsed {
		return false
	}
	known, err := knownSumsFile.Read(path)
	return err == nil && known.Boot == statefile.BootID() && known.Identity == id && slices.Equal(known.Sums, sums)
}

// add ignores errors, which cost only another reading of the file.
func (c *checksumCache) add(f *os.File, id identity, sums []uint32) {
	path, isUsed := c.path(id)
	if !isUsed || !isLocal(f) {
		return
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	_ = knownSumsFile.Write(path, knownSums{Boot: statefile.BootID(), Identity: id, Sums: sums})
	dropOldestIfFull(filepath.Dir(path))
}

func dropOldestIfFull(dir string) {
	entries, _ := os.ReadDir(dir)
	if len(entries) <= maxCachedFiles {
		return
	}
	var records []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			records = append(records, info)
		}
	}
	slices.SortFunc(records, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, record := range records[:len(records)/4] {
		_ = os.Remove(filepath.Join(dir, record.Name()))
	}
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
