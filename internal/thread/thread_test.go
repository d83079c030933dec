//go:build root

package thread

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestNoThreadStaysInANetworkThatItVisited(t *testing.T) {
	var other *os.File
	require.NoError(t, Run(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		other, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	defer other.Close()
	path := fmt.Sprintf("/proc/self/fd/%d", other.Fd())
	want, err := os.Readlink(path)
	require.NoError(t, err)

	var visitor int
	var visited string
	require.NoError(t, VisitNetwork(path, func() (err error) {
		visitor = unix.Gettid()
		visited, err = os.Readlink("/proc/thread-self/ns/net")
		return err
	}))
	require.Equal(t, want, visited)

	own, ownErr := os.Readlink("/proc/self/ns/net")
	after, afterErr := os.Readlink(fmt.Sprintf("/proc/self/task/%d/ns/net", visitor))
	require.NoError(t, errors.Join(ownErr, afterErr))
	require.Equal(t, own, after)
}
