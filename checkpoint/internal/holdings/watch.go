package holdings

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Watch is an inotify watch. The kernel keeps no name for it.
type Watch struct {
	Inode Inode
	mask  uint32
}

// Watches lists those of an inotify descriptor. Any other has none.
func (d Descriptor) Watches() (watches []Watch, _ error) {
	if d.Target != "anon_inode:inotify" {
		return nil, nil
	}
	info, err := d.Info()
	for line := range strings.Lines(string(info)) {
		var watch Watch
		var id, device uint32
		if _, err := fmt.Sscanf(line, "inotify wd:%x ino:%x sdev:%x mask:%x", &id, &watch.Inode.Number, &device, &watch.mask); err != nil {
			continue
		}
		const minorBits = 20 // In the kernel's own encoding.
		watch.Inode.Device = unix.Mkdev(device>>minorBits, device&(1<<minorBits-1))
		watches = append(watches, watch)
	}
	return watches, err
}
