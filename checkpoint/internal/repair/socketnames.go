package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/reopen"
)

// maxSocketNameBytes is the longest path that a socket can be bound to.
const maxSocketNameBytes = len(unix.RawSockaddrUnix{}.Path) - 1

// SocketName is for a Unix socket whose file has been renamed or linked. CRIU would
// bind it to its first name alone, where no client looks for it.
type SocketName struct {
	// Inode is the socket's number in CRIU's images.
	Inode uint32 `json:"inode"`
	// Path is what to bind it to, and Links are the file's other names.
	Path  string   `json:"path"`
	Links []string `json:"links,omitempty"`
}

func noteSocketNames(ctx context.Context, held *holdings.Holdings) (noted []SocketName, _ error) {
	// Each accepted connection has its listener's file.
	found := map[holdings.Inode][]string{}
	for inode, socket := range held.Sockets {
		if socket.Unix == nil || socket.Unix.File == nil || keepsItsName(held.Root, socket.Unix) {
			continue
		}
		file := socket.Unix.File
		names, isRepeated := found[file.Inode]
		if !isRepeated {
			names = findNames(ctx, held.Root, file)
			found[file.Inode] = names
		}
		if len(names) == 0 || len(names[0]) > maxSocketNameBytes {
			return nil, socket.Process.Refuse(fmt.Sprintf("has the Unix socket %q, whose file has moved to a path that is too long to bind, or out of sight", socket.Unix.Name),
				fmt.Sprintf("keep it at a path of at most %d bytes", maxSocketNameBytes))
		}
		name := SocketName{Inode: uint32(inode), Path: names[0]}
		if !isRepeated {
			name.Links = names[1:]
		}
		noted = append(noted, name)
	}
	return noted, nil
}

// keepsItsName reports whether CRIU restores a socket's file as it is.
func keepsItsName(root holdings.Root, socket *holdings.UnixSocket) bool {
	file := socket.File
	if file.Links == 0 {
		return true
	}
	return file.Links == 1 && !file.IsDeleted && (!path.IsAbs(socket.Name) || root.Inode(socket.Name) == file.Inode)
}

// findNames puts first the name that the socket has, if it still does.
func findNames(ctx context.Context, root holdings.Root, file *holdings.SocketFile) (names []string) {
	if root.Inode(file.Path) == file.Inode {
		names = append(names, file.Path)
	}
	var starts []string
	// The file's own directory may have been removed.
	var nearest holdings.Inode
	for dir := file.Path; dir != "/" && len(names) < file.Links; {
		dir = path.Dir(dir)
		starts = append(starts, dir)
		nearest = cmp.Or(nearest, root.Inode(dir))
	}
	root.Search(ctx, nearest.Device, starts, func(name string, inode holdings.Inode) bool {
		if inode.Number == file.Inode.Number && !slices.Contains(names, name) && root.Inode(name) == file.Inode {
			names = append(names, name)
		}
		return len(names) == file.Links
	})
	return names
}

// LinkSockets gives the files of sockets their other names. The links were checked against the mounts by their text, and the guard follows no symlink.
func (c *Clone) LinkSockets(sockets []SocketName, guard *reopen.Guard) error {
	root := fmt.Sprintf("/proc/%d/root", c.root)
	for _, socket := range sockets {
		for _, link := range socket.Links {
			err := guard.Link(root, path.Join(".", socket.Path), path.Join(".", link), unix.S_IFSOCK)
			// CRIU binds no accepted connection, so there is no file if its listener was closed.
			isUnbound := errors.Is(err, fs.ErrNotExist) && c.root.Inode(socket.Path) == holdings.Inode{}
			if err != nil && !isUnbound {
				return fmt.Errorf("link %q to %q: %w", link, socket.Path, err)
			}
		}
	}
	return nil
}
