package capture

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// nameWatches searches while the pod runs, so that little is left to find once it is frozen.
func (c *capture) nameWatches(ctx context.Context) error {
	for i, ctr := range c.source.containers {
		pids, err := ctr.pids()
		if err != nil {
			return fault.InContainer(ctr.name(), err)
		}
		processes, err := holdings.List(pids)
		if err != nil {
			return fault.InContainer(ctr.name(), err)
		}
		if ctr.nameWatches(ctx, processes) != nil {
			// The file may have been moved during the search. What is still missing at the freeze is refused then.
			ctr.missedWatch = holdings.Inode{}
			_ = ctr.nameWatches(ctx, processes)
		}
		if err := ctr.writeWatchedFiles(c.job(i).WorkDir); err != nil {
			return err
		}
	}
	return nil
}

// nameWatches finds a name for the watched files that CRIU cannot: it goes by a file's handle, which neither
// containerd's overlays nor the mount of a single file can open.
func (c *container) nameWatches(ctx context.Context, processes []*holdings.Process) error {
	root := holdings.Root(c.info.Pid)
	unnamed := map[holdings.Inode]*holdings.Process{}
	// Programs mostly watch their own directory.
	var starts []string
	for _, p := range processes {
		for _, d := range p.Descriptors {
			watches, _ := d.Watches() // It has just been closed.
			for _, watch := range watches {
				if name, ok := c.watched[watch.Inode]; !ok || root.Inode(name) != watch.Inode {
					unnamed[watch.Inode] = p
				}
			}
		}
		if cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.PID)); path.IsAbs(cwd) {
			starts = append(starts, cwd)
		}
	}
	if len(unnamed) == 0 {
		return nil
	}
	visit := func(name string, inode holdings.Inode) (done bool) {
		if unnamed[inode] != nil {
			c.watched[inode] = name
			delete(unnamed, inode)
		}
		return len(unnamed) == 0
	}
	for point := range c.mounts {
		visit(point, root.Inode(point))
	}
	overlay := root.Inode("/").Device
	maps.DeleteFunc(unnamed, func(inode holdings.Inode, _ *holdings.Process) bool { return inode.Device != overlay })
	// A search that finds nothing walks the whole image, which a frozen pod must not wait for.
	if len(unnamed) > 0 && unnamed[c.missedWatch] == nil {
		root.Search(ctx, overlay, append(starts, "/"), visit)
	}
	for inode, p := range unnamed {
		c.missedWatch = inode
		return p.Refuse("has an inotify watch on a file that has no name in the container any more", "have it close the file, or remove the watch")
	}
	return nil
}

func (c *container) writeWatchedFiles(workDir string) error {
	if err := os.MkdirAll(workDir, 0o700); err != nil || len(c.watched) == 0 {
		return err
	}
	var files []images.WatchedFile
	for inode, name := range c.watched {
		files = append(files, images.WatchedFile{Device: inode.Device, Inode: inode.Number, Path: name})
	}
	return images.WriteWatchedFiles(workDir, files)
}
