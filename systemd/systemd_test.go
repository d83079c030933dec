package systemd

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWatchdogIsFedOnlyByAPassingCheck(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n")
	socket, err := net.ListenPacket("unixgram", path)
	require.NoError(t, err)
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "3000")

	ctx, cancel := context.WithCancel(t.Context())
	stuck := errors.New("stuck")
	results := []error{nil, nil, stuck, stuck, nil, stuck}
	Supervise(ctx, func(context.Context) error {
		err := results[0]
		results = results[1:]
		if len(results) == 0 {
			cancel()
		}
		return err
	})
	for _, want := range []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1", "STOPPING=1"} {
		buffer := make([]byte, 64)
		size, _, err := socket.ReadFrom(buffer)
		require.NoError(t, err)
		require.Equal(t, want, string(buffer[:size]))
	}
}
