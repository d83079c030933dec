//go:build e2e && bench

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// awaitListening polls much more often than eventually does, so that it adds little to a measurement.
func awaitListening(p *pod) {
	deadline := time.Now().Add(node.WaitTimeout())
	for {
		conn, err := p.dial(drawPort)
		if err == nil {
			require.NoError(p.t, conn.Close())
			return
		}
		require.True(p.t, time.Now().Before(deadline), err)
		time.Sleep(time.Millisecond)
	}
}

// The programs do nothing but listen, so no real one has a larger share of its start in the hook.
func BenchmarkInterpreterHooks(b *testing.B) {
	serveWith(b, "--warm-start-namespace", "default")
	programs := []interpreter{
		{image: "python", command: []string{"python3", "-c", "import random, socket, time; s = socket.create_server(('', 9000)); time.sleep(600)"}},
		{image: "node", command: []string{"node", "-e", "require('http').createServer().listen(9000)"}},
		{image: "ruby", command: []string{"ruby", "-rsocket", "-e", "s = TCPServer.new(9000); sleep"}},
	}
	for _, program := range programs {
		start := func(annotations ...string) func() time.Duration {
			return func() time.Duration {
				p := program.pod(b).annotate("warm-start", "manual").annotate(annotations...)
				defer p.remove()
				return timeOf(func() { awaitListening(p.run()) })
			}
		}
		s := interleave(61, start(), start("runtime-hooks", "off"))
		report(b, "Cold start of `"+program.image+"` with its hook", s[0], "no hook", s[1], 1.05)
	}
}
