package selftest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// network is a network namespace with only loopback. It is held by a descriptor
// and not by a mount, so it cannot be left behind.
type network struct {
	namespace *os.File
}

func newNetwork() (*network, error) {
	var namespace *os.File
	err := thread.Run(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if err := bringUpLoopback(); err != nil {
			return err
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w; run as root", err)
	}
	return &network{namespace: namespace}, nil
}

func bringUpLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// path names the namespace for other processes too.
func (n *network) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.namespace.Fd()) }

func (n *network) close() { _ = n.namespace.Close() }
