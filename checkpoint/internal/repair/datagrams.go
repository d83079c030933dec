package repair

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/holdings"
	"github.com/cri-shim/cri-shim/checkpoint/internal/reopen"
)

// DatagramPeer is for a Unix datagram socket that is connected to one outside its container, as a
// statsd or syslog client is. Such clients seldom connect again, and the server may be restored after them.
type DatagramPeer struct {
	Descriptor
	// Container has the peer. It is empty if the peer was not saved.
	Container string `json:"container,omitempty"`
	// Name is the peer's, in that container or else in this one. An abstract name starts with a zero byte.
	Name []byte `json:"name"`
}

func noteDatagramPeers(ctx context.Context, held *holdings.Holdings, pod map[string]*holdings.Holdings) (noted []DatagramPeer) {
	for _, socket := range held.Sockets {
		if socket.Unix == nil || socket.Type != unix.SOCK_DGRAM || socket.Unix.PeerName == "" || held.Sockets[socket.Unix.PeerInode] != nil {
			continue
		}
		peer := DatagramPeer{Descriptor: descriptorOf(socket.Descriptor), Name: []byte(socket.Unix.PeerName)}
		for name, other := range pod {
			server := other.Sockets[socket.Unix.PeerInode]
			if server == nil {
				continue
			}
			peer.Container = name
			if server.Unix.File == nil {
				continue
			}
			if names := findNames(ctx, other.Root, server.Unix.File); len(names) > 0 {
				peer.Name = []byte(names[0])
			}
		}
		noted = append(noted, peer)
	}
	return noted
}

// DatagramClient is a restored socket that is to be connected whenever its peer is restored.
type DatagramClient struct {
	Peer DatagramPeer `json:"peer"`
	// PID is its process on the node. That may be running, so Inode tells whether the descriptor is still the socket.
	PID   int    `json:"pid"`
	Inode uint64 `json:"inode"`
	// Users are its container's. One of them must be allowed to connect.
	Users []reopen.Credentials `json:"users"`
}

// DatagramClients finds the clone's sockets.
func (c *Clone) DatagramClients(list List, users []reopen.Credentials) (clients []DatagramClient, _ error) {
	for _, peer := range list.Datagrams {
		var stat unix.Stat_t
		err := c.borrow(peer.Descriptor, func(fd int) error {
			// Any other kind would tell its peer that root has connected.
			kind, err := holdings.KindOf(fd)
			if err == nil && (kind.Domain != unix.AF_UNIX || kind.Type != unix.SOCK_DGRAM) {
				return errors.New("it is no Unix datagram socket")
			}
			return errors.Join(err, unix.Fstat(fd, &stat))
		})
		if err != nil {
			return nil, fmt.Errorf("descriptor %d of process %d: %w", peer.FD, peer.Process, err)
		}
		clients = append(clients, DatagramClient{Peer: peer, PID: c.pids[peer.Process], Inode: stat.Ino, Users: users})
	}
	return clients, nil
}

// Connect looks for the peer in the given root. If either end is gone, or the peer is closed to the client's
// container, the client is left as if its server had restarted: its next send fails.
func (d DatagramClient) Connect(root holdings.Root) {
	_ = holdings.Borrow(d.PID, d.Peer.FD, func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil || stat.Ino != d.Inode {
			return err
		}
		name := string(d.Peer.Name)
		if strings.HasPrefix(name, "\x00") {
			return unix.Connect(fd, &unix.SockaddrUnix{Name: "@" + name[1:]})
		}
		return reopen.AsAnyOf(d.Users, func() error { return connectByPath(fd, root, name) })
	})
}

func connectByPath(socket int, root holdings.Root, name string) error {
	file, err := root.Open(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	// A checkpoint refuses a peer outside the pod's network, so only an edited one names any.
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d", file)}
	if !root.HasDatagramServer(address) {
		return nil
	}
	return unix.Connect(socket, address)
}
