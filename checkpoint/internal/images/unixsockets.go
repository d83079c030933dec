package images

import (
	"path"
	"slices"
	"strings"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/fdinfo"
	skopts "github.com/checkpoint-restore/go-criu/v7/crit/images/sk-opts"
	skunix "github.com/checkpoint-restore/go-criu/v7/crit/images/sk-unix"
	"golang.org/x/sys/unix"
)

// externalSocket is CRIU's flag for the entry that stands for a peer outside the container.
const externalSocket = 1

func (s *Set) unixSockets(yield func(*skunix.UnixSkEntry) bool) {
	for _, f := range s.files {
		if f.GetUsk() != nil && !yield(f.GetUsk()) {
			return
		}
	}
}

// DisconnectUnix closes each Unix connection whose other end is outside the container.
// Its owner reads what had arrived, and then the end of the stream. A datagram socket is left unconnected.
func (s *Set) DisconnectUnix() {
	s.files = slices.DeleteFunc(s.files, func(f *fdinfo.FileEntry) bool { return f.GetUsk().GetUflags()&externalSocket != 0 })
	saved := map[uint32]bool{}
	for sk := range s.unixSockets {
		saved[sk.GetIno()] = true
	}
	for sk := range s.unixSockets {
		if sk.GetPeer() == 0 || saved[sk.GetPeer()] {
			continue
		}
		sk.Peer = new(uint32(0))
		if sk.GetType() != unix.SOCK_DGRAM {
			sk.Shutdown = skopts.SkShutdown_BOTH.Enum()
		}
	}
}

// RenameUnix has sockets bound to other paths, by their inode numbers.
func (s *Set) RenameUnix(paths map[uint32]string) {
	for sk := range s.unixSockets {
		if name, ok := paths[sk.GetIno()]; ok {
			sk.Name = []byte(name + "\x00")
			sk.NameDir = nil
			sk.Deleted = nil
		}
	}
}

// EditUnixPaths replaces the paths that CRIU will bind sockets to, after deleting any socket that is there.
// edit gets each as an absolute one. It is not cleaned, since ".." may follow a symlink.
func (s *Set) EditUnixPaths(edit func(path string) (string, error)) error {
	const maxNameBytes = len(unix.RawSockaddrUnix{}.Path) - 1
	for sk := range s.unixSockets {
		name := unix.ByteSliceToString(sk.GetName())
		if name == "" {
			continue
		}
		if !path.IsAbs(name) {
			name = strings.TrimSuffix(sk.GetNameDir(), "/") + "/" + name
		}
		edited, err := edit(name)
		if err != nil {
			return err
		}
		if edited == name {
			continue
		}
		sk.NameDir = nil
		if len(edited) > maxNameBytes {
			sk.NameDir, edited = new(path.Dir(edited)), path.Base(edited)
		}
		sk.Name = []byte(edited + "\x00")
	}
	return nil
}
