package images

import (
	"github.com/checkpoint-restore/go-criu/v7/crit/images/fh"
	"golang.org/x/sys/unix"
)

// minorBits is the width of a minor device number in the kernel's own encoding.
const minorBits = 20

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
		device := unix.Major(file.Device)<<minorBits | unix.Minor(file.Device)
		entries = append(entries, &fh.IrmapCacheEntry{Dev: &device, Inode: &file.Inode, Path: &file.Path})
	}
	return write(workDir, "irmap-cache", "IRMAP_CACHE", entries...)
}

// watches yields the handle of each file that has an inotify watch or a fanotify mark.
func (s *Set) watches(yield func(*fh.FhEntry, WatchedFile) bool) {
	describe := func(device uint32, inode uint64) WatchedFile {
		return WatchedFile{Device: unix.Mkdev(device>>minorBits, device&(1<<minorBits-1)), Inode: inode}
	}
	for _, f := range s.files {
		for _, watch := range f.GetIfy().GetWd() {
			if !yield(watch.GetFHandle(), describe(watch.GetSDev(), watch.GetIIno())) {
				return
			}
		}
		for _, mark := range f.GetFfy().GetMark() {
			if mark.GetIe() != nil && !yield(mark.GetIe().GetFHandle(), describe(mark.GetSDev(), mark.GetIe().GetIIno())) {
				return
			}
		}
	}
}

// EditWatches replaces the path of each watch.
func (s *Set) EditWatches(edit func(path string) (string, error)) error {
	for handle := range s.watches {
		if handle.GetPath() == "" {
			continue
		}
		edited, err := edit(handle.GetPath())
		if err != nil {
			return err
		}
		handle.Path = &edited
	}
	return nil
}

// WatchedByHandle lists the watched files that have no path. Only a checkpoint of format version 1 can have any.
func (s *Set) WatchedByHandle() (files []WatchedFile) {
	for handle, file := range s.watches {
		if handle.GetPath() == "" {
			files = append(files, file)
		}
	}
	return files
}
