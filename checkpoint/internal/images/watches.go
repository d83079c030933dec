package images

import (
	"github.com/checkpoint-restore/go-criu/v7/crit/images/fh"
	"golang.org/x/sys/unix"
)

// WatchedFile is a name of a file that has an inotify watch.
type WatchedFile struct {
	Device, Inode uint64
	Path          string
}

// WriteWatchedFiles tells a dump that runs in workDir the names that it could not find by itself. As a
// file, unlike options, they can be any text, and CRIU need not search for them while the pod is frozen.
func WriteWatchedFiles(workDir string, files []WatchedFile) error {
	var entries []*fh.IrmapCacheEntry
	for _, file := range files {
		const minorBits = 20 // In the kernel's own encoding.
		device := unix.Major(file.Device)<<minorBits | unix.Minor(file.Device)
		entries = append(entries, &fh.IrmapCacheEntry{Dev: &device, Inode: &file.Inode, Path: &file.Path})
	}
	return write(workDir, "irmap-cache", "IRMAP_CACHE", entries...)
}

// MoveWatches replaces the path of each inotify watch.
func (s *Set) MoveWatches(move func(path string) string) {
	for _, f := range s.files {
		for _, watch := range f.GetIfy().GetWd() {
			if handle := watch.GetFHandle(); handle.GetPath() != "" {
				handle.Path = new(move(handle.GetPath()))
			}
		}
	}
}
