//go:build e2e

package e2e

import (
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// echoClient is a connection from outside the pod, which the agent echoes on.
type echoClient struct{ conn *net.TCPConn }

func (p *pod) connectEcho(container string) echoClient {
	port := newPort()
	p.eval(container, "echo_listener = socket.create_server(('', %d))", port)
	conn, err := p.dial(strconv.Itoa(port))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	p.eval(container, `
peer, ended = echo_listener.accept()[0], False
def echo():
    global ended
    try:
        while data := peer.recv(100):
            peer.sendall(data)
    except OSError:
        pass
    ended = True
threading.Thread(target=echo, daemon=True).start()`)
	return echoClient{conn: conn}
}

func (c echoClient) requireAlive(t testing.TB) {
	t.Helper()
	require.NoError(t, c.conn.SetDeadline(time.Now().Add(node.WaitTimeout())))
	_, err := c.conn.Write([]byte("ping"))
	require.NoError(t, err)
	reply := make([]byte, 4)
	_, err = io.ReadFull(c.conn, reply)
	require.NoError(t, err)
	require.Equal(t, "ping", string(reply))
}

func TestOutsideConnectionStaysWithTheSource(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	client := source.connectEcho("app")
	clone := source.clone().restore(source.checkpoint())

	require.NotEqual(t, source.ip, clone.ip)
	clone.await("app", "ended")
	_, err := clone.tryEval("app", "peer.send(b'x')")
	require.ErrorContains(t, err, "BrokenPipe")
	client.requireAlive(t)
	source.requireRunning()
}

func TestListenerOnThePodAddressFollowsIt(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", `
listener = socket.create_server((%[1]q, 80))
mapped = socket.create_server(('::ffff:' + %[1]q, 81), family=socket.AF_INET6, dualstack_ipv6=True)
near = socket.create_connection((%[1]q, 80)); far = listener.accept()[0]`, source.ip)
	clone := source.roundTrip()
	for _, port := range []string{"80", "81"} {
		conn, err := clone.dial(port)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	clone.expect("app", "near.send(b'hi'); far.recv(2), listener.accept()[0].getsockname()[0]", "(b'hi', '"+clone.ip+"')")
}

func TestListenerOnALostAddressIsNamed(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.security("app").Capabilities = &cri.Capability{AddCapabilities: []string{"NET_ADMIN"}}
	source.run().sh("app", "ip address add 10.99.0.7/32 dev lo")
	source.eval("app", "listener = socket.create_server(('10.99.0.7', 80))")
	source.clone().refusesRestore(source.checkpoint(), codes.FailedPrecondition, `container "app"`, "10.99.0.7:80")
}

// countOverLoopback has a and b pass a growing number back and forth.
func (p *pod) countOverLoopback(address string) {
	port := newPort()
	p.eval("a", "listener = socket.create_server((%q, %d), family=socket.AF_INET6 if ':' in %[1]q else socket.AF_INET)", address, port)
	p.eval("b", "link = socket.create_connection((%q, %d)); link.send((0).to_bytes(8)); count = -1", address, port)
	p.eval("a", "link = listener.accept()[0]; count = -2")
	for _, name := range []string{"a", "b"} {
		p.eval(name, `
broken = False
def relay():
    global count, broken
    try:
        while int.from_bytes(link.recv(8, socket.MSG_WAITALL)) == count + 2:
            count += 2
            link.sendall((count + 1).to_bytes(8))
            time.sleep(0.001)
    finally:
        broken = True
threading.Thread(target=relay, daemon=True).start()`)
	}
	p.requireCounting()
}

func (p *pod) requireCounting() {
	p.t.Helper()
	p.await("a", "broken or count > 10 + "+p.eval("a", "count"))
	p.expect("a", "broken", "False")
	p.expect("b", "broken", "False")
}

func TestLoopbackConnectionGoesOnInEitherStartOrder(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"127.0.0.1", "::1"} {
		source := newPod(t, "a", "b").run()
		source.countOverLoopback(address)
		dir := source.checkpoint()
		source.requireCounting()
		source.remove()
		for _, order := range [][]string{{"a", "b"}, {"b", "a"}} {
			clone := source.clone().prepare(dir).start(order[0])
			// The first one answers probes, and retransmits, while its peer does not exist.
			clone.expect(order[0], "time.sleep(0.5); broken", "False")
			clone.start(order[1]).requireCounting()
			require.NotContains(t, clone.nftTables(), "cri-shim")
			clone.remove()
		}
	}
}

func TestOptionClosesConnections(t *testing.T) {
	t.Parallel()
	source := newPod(t, "a", "b").run()
	source.countOverLoopback("127.0.0.1")
	closeTCP := map[string]string{"tcp": "close"}

	atRestore := source.clone()
	atRestore.options = closeTCP
	atRestore.restore(source.checkpoint()).await("a", "broken")

	source.options = closeTCP
	source.clone().restore(source.checkpoint()).await("b", "broken")
	source.requireCounting()
}

func TestHostNetworkPod(t *testing.T) {
	bystander := newPod(t, "app").onHostNetwork().run()
	bystanderClient := bystander.connectEcho("app")
	source := newPod(t, "a", "b").onHostNetwork().run()
	source.countOverLoopback("127.0.0.1")
	client := source.connectEcho("a")

	held := source.holdCheckpoint("a")
	require.Contains(t, mustRun(t, "nft", "list", "tables"), "cri-shim")
	bystanderClient.requireAlive(t)
	bystander.requireRunning()
	require.NoError(t, held.finish())
	client.requireAlive(t)

	second := source.clone().prepare(held.dir)
	require.ErrorContains(t, second.tryStart("a"), "stop the original pod first")
	require.NotContains(t, mustRun(t, "nft", "list", "tables"), "cri-shim")
	source.requireCounting()
	second.remove()
	source.remove()
	source.clone().restore(held.dir).requireCounting()
	require.NotContains(t, mustRun(t, "nft", "list", "tables"), "cri-shim")
}
