//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEditedRepairsGainNothing(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	server, err := net.ListenPacket("unixgram", shared+"/node")
	require.NoError(t, err)
	defer server.Close()
	before, err := os.Stat(shared + "/node")
	require.NoError(t, err)

	source := newPod(t, "app")
	source.mount("app", shared, "/shared")
	source.run().eval("app", `
own = socket.create_server('/tmp/own', family=socket.AF_UNIX); os.symlink('/shared', '/tmp/detour')
made = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), socket.socket()
for s, fd in zip(made, (50, 51, 52)): os.dup2(s.fileno(), fd)`)
	dir := source.checkpoint()
	restoreWith := func(repairs string) (*pod, error) {
		forge(t, dir, "containers/0/repairs.json", []byte(repairs))
		clone := source.clone()
		if err := clone.tryPrepare(dir); err != nil {
			return nil, err
		}
		return clone, clone.tryStart("app")
	}
	datagram := func(fd int) string {
		return fmt.Sprintf(`{"datagrams": [{"process": 1, "fd": %d, "name": %s}]}`, fd, toJSON(t, []byte("/shared/node")))
	}

	for _, edit := range []struct{ repairs, words string }{
		{repairs: datagram(50), words: "no Unix datagram socket"},
		{repairs: `{"socketNames": [{"path": "/tmp/own", "links": ["/shared/node"]}]}`, words: "volume that is not saved"},
		{repairs: `{"socketNames": [{"path": "/tmp/own", "links": ["/tmp/detour/node"]}]}`, words: "through a symlink"},
		{repairs: `{"socketNames": [{"path": "/etc/issue", "links": ["/tmp/link"]}]}`, words: "another kind of file"},
		{repairs: `{"sockets": [{"process": 1, "fd": 52, "options": {"SO_DEBUG": "AQAAAA=="}}]}`, words: "SO_DEBUG: permission denied"},
		{repairs: `{"threads": [{"process": 1, "id": 1, "ioPriority": 8192}]}`, words: "lacks CAP_SYS_NICE"},
		{repairs: `{"fileIDs": [` + strings.Repeat("{},", 10_000) + `{}]}`, words: "over 10000"},
	} {
		_, err := restoreWith(edit.repairs)
		require.ErrorContains(t, err, edit.words)
	}
	after, err := os.Stat(shared + "/node")
	require.NoError(t, err)
	require.True(t, os.SameFile(before, after))

	clone, err := restoreWith(datagram(51))
	require.NoError(t, err)
	clone.expect("app", "libc.send(51, b'x', 1, 0)", "-1")
}
