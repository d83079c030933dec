package layer

import (
	"golang.org/x/sys/unix"
)

// maxDepth is as deep as a path that an archive can hold.
const maxDepth = unix.PathMax / 2

// Size estimates the data that an archive of path takes. Holes do not count. Files may come and go meanwhile.
func Size(path string) int64 {
	top, err := openTop(path)
	if err == nil {
		defer top.close()
		return treeSize(top, 0)
	}
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil || fileTypeOf(&stat) != unix.S_IFREG {
		return 0
	}
	return stat.Size
}

func treeSize(dir directory, depth int) (size int64) {
	children, _ := dir.list()
	for _, child := range children {
		if child.Type().IsRegular() {
			size += fileSize(dir, child.Name())
		}
		if !child.IsDir() || depth == maxDepth {
			continue
		}
		if below, err := dir.openDir(child.Name()); err == nil {
			size += treeSize(below, depth+1)
			below.close()
		}
	}
	return size
}

// fileSize does not go by the count of blocks alone, which is also low on a file system that compresses.
func fileSize(dir directory, base string) int64 {
	var stat unix.Stat_t
	err := unix.Fstatat(dir.fd, base, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil || fileTypeOf(&stat) != unix.S_IFREG {
		return 0
	}
	if !mayHaveHoles(stat.Size, stat.Blocks) {
		return stat.Size
	}
	fd, err := dir.openRegular(base, unix.O_RDONLY)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if isMetacopy(fd) {
		return stat.Size
	}
	extents, _ := findExtents(fd, stat.Size)
	return dataBytes(extents)
}
