//go:build root

package ready

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// newNetwork returns the path of a network namespace in which the script has run.
func newNetwork(t *testing.T, script string) string {
	var namespace *os.File
	require.NoError(t, thread.Run(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	t.Cleanup(func() { _ = namespace.Close() })
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())
}

func listenIn(t *testing.T, namespace, network, address string) (listener net.Listener) {
	require.NoError(t, thread.Join(namespace, func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestLookThatCannotConnectSaysWhereThePodListens(t *testing.T) {
	namespace := newNetwork(t, "ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add 2001:db8::1/128 dev lo nodad")
	prober := NewProber(Signal{kind: kindTCP, port: 9000}, Network{Namespace: namespace, IPs: []string{"192.0.2.1", "2001:db8::1"}})
	closed := prober.Look(t.Context(), Containers{})
	require.Equal(t, closed, prober.AddListeners(closed))

	for _, c := range []struct{ network, address, detail string }{
		{network: "tcp4", address: "0.0.0.0:9000"},
		{network: "tcp", address: "[::]:9000"},
		{network: "tcp6", address: "[::]:9000"},
		{network: "tcp", address: "127.0.0.1:9000"},
		{network: "tcp", address: "192.0.2.1:9000"},
		{network: "tcp", address: "[2001:db8::1]:9000"},
		{network: "tcp", address: "[::1]:9000", detail: "port 9000 is open only at [::1]:9000"},
		{network: "tcp", address: "[::]:9001", detail: "nothing listens on port 9000, and the pod listens on 9001"},
	} {
		listener := listenIn(t, namespace, c.network, c.address)
		seen := prober.AddListeners(prober.Look(t.Context(), Containers{}))
		require.Equal(t, c.detail == "", seen.Ready, c.address)
		require.Contains(t, seen.Detail, c.detail)
		require.NoError(t, listener.Close())
	}
}
