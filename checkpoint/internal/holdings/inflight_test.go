package holdings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestDescriptorsInFlightAreSeenAndStayInTheQueue(t *testing.T) {
	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM, unix.SOCK_SEQPACKET} {
		pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = unix.Close(pair[0]), unix.Close(pair[1]) })
		var sent, seen []string
		for _, data := range []string{"a", "b"} {
			f, err := os.Create(filepath.Join(t.TempDir(), data))
			require.NoError(t, err)
			require.NoError(t, unix.Send(pair[0], []byte(data), 0))
			require.NoError(t, unix.Sendmsg(pair[0], []byte(data), unix.UnixRights(int(f.Fd())), nil, 0))
			require.NoError(t, f.Close())
			sent = append(sent, f.Name())
		}

		receiver := Descriptor{Process: &Process{PID: os.Getpid()}, Number: pair[1]}
		require.NoError(t, receiver.EachInFlight(func(d Descriptor) error {
			seen = append(seen, d.Target)
			return nil
		}))
		require.Equal(t, sent, seen)

		first := make([]byte, 1)
		_, _, err = unix.Recvfrom(pair[1], first, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		require.NoError(t, err)
		require.Equal(t, "a", string(first))
	}
}
