package holdings

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Watch is an inotify watch, or a fanotify mark on a file. The kernel keeps no name for it.
type Watch struct {
	Inode Inode
	mask  uint32
}

// Watches lists those of an inotify or fanotify descriptor. Any other has none.
func (d Descriptor) Watches() (watches []Watch, _ error) {
	if d.Target != "anon_inode:inotify" && d.Target != "anon_inode:[fanotify]" {
		return nil, nil
	}
	info, err := d.Info()
	for line := range strings.Lines(string(info)) {
		var watch Watch
		var device uint32
		_, fields, _ := strings.Cut(line, " ino:")
		// A mark has other fields where a watch has its mask.
		if count, _ := fmt.Sscanf(fields, "%x sdev:%x mask:%x", &watch.Inode.Number, &device, &watch.mask); count < 2 {
			continue
		}
		const minorBits = 20 // In the kernel's own encoding.
		watch.Inode.Device = unix.Mkdev(device>>minorBits, device&(1<<minorBits-1))
		watches = append(watches, watch)
	}
	return watches, err
}
