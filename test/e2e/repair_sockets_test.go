//go:build e2e

package e2e

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// setEveryOption does not go by cri-shim's table. It tries every number at every level, so it finds what the table lacks.
const setEveryOption = `
import struct
from socket import *
def connected(family, address):
    server = create_server((address, 0), family=family)
    client = create_connection(server.getsockname()[:2])
    return server, client, server.accept()[0]
sockets = [*connected(AF_INET, '127.0.0.1'), *connected(AF_INET6, '::1'), *socketpair(), *socketpair(type=SOCK_DGRAM),
           socket(AF_INET, SOCK_DGRAM), socket(AF_INET6, SOCK_DGRAM), socket(AF_NETLINK, SOCK_RAW), socket()]
# These are commands, statistics or values that the kernel keeps changing.
not_settings = {(SOL_SOCKET, n) for n in (4, 25, 26, 27, 17, 55, 56, 57, 62, 77)} | {(SOL_TCP, n) for n in (11, 12, 19, 20, 21, 22, 24, 26, 29, 35)} | {(SOL_IP, 9), (41, 1), (41, 6), (270, 1), (270, 2), (270, 9)}
# In a connection the kernel sets these, or they have no effect.
changing_in_connections = {(SOL_SOCKET, 49), (SOL_TCP, 2), (SOL_TCP, 9), (41, 26), (SOL_TCP, 10), (SOL_IP, 14), (SOL_IP, 33), (41, 17), (41, 18), (41, 24)}
def settings(s):
    skip = not_settings
    if s.family in (AF_INET, AF_INET6) and s.type == SOCK_STREAM and s.getsockopt(SOL_TCP, TCP_INFO, 1) == b'\1':
        skip = skip | changing_in_connections
    for level in SOL_SOCKET, SOL_IP, 41, SOL_TCP, SOL_UDP, 270:
        for number in range(110):
            try:
                if (level, number) not in skip: yield (level, number), s.getsockopt(level, number)
            except OSError: pass
changed = 0
for s in sockets:
    for (level, number), before in list(settings(s)):
        for value in int(not before), before + 1, before // 2, 16, 1200, 20000:
            try: s.setsockopt(level, number, value)
            except (OSError, TypeError, OverflowError): continue
            if s.getsockopt(level, number) != before:
                changed += 1
                break
    if s.type == SOCK_DGRAM and s.family != AF_UNIX: s.setsockopt(SOL_UDP, 1, 0)  # UDP_CORK is refused.
snapshot = lambda: {(i, *option): value for i, s in enumerate(sockets) for option, value in settings(s)}
saved = snapshot()
changed > 500`

func TestEverySocketOptionIsKept(t *testing.T) {
	t.Parallel()
	const differences = "{key: (value, now.get(key)) for now in [snapshot()] for key, value in saved.items() if now.get(key) != value}"
	source := newPod(t, "app").run()
	source.expect("app", setEveryOption, "True")
	clone := source.clone().restore(source.checkpoint())
	clone.expect("app", differences, "{}")
	source.expect("app", differences, "{}")
}

// Such sockets report options that no program could set.
func TestSocketsWhoseConnectionHasEndedAreRestored(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", `
import select, struct
server = socket.create_server(('127.0.0.1', 0))
closed, reset = socket.create_connection(server.getsockname()), socket.create_connection(server.getsockname())
closed.shutdown(socket.SHUT_WR); server.accept()[0].close(); closed.recv(1)
peer = server.accept()[0]; peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); peer.close(); select.select([reset], [], [])
refused = socket.socket(); refused.connect_ex(('127.0.0.1', 1))`)
	source.roundTrip().expect("app", "len(select.select([closed, reset, refused], [], [], 0)[0])", "3")
}

func TestMulticastMembershipsAreKept(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", `
import struct
from socket import *
def member(family, port):
    s = socket(family, SOCK_DGRAM); s.bind(('', port)); s.settimeout(5); s.setsockopt(SOL_IP, 49, 0)
    return s
anyone, chosen, six = member(AF_INET6, 5001), member(AF_INET, 5002), member(AF_INET6, 5003)
anyone.setsockopt(SOL_IP, IP_ADD_MEMBERSHIP, inet_aton('239.7.7.7') + inet_aton('%s'))
chosen.setsockopt(SOL_IP, IP_ADD_SOURCE_MEMBERSHIP, inet_aton('232.7.7.7') + inet_aton('127.0.0.1') + inet_aton('127.0.0.9'))
six.setsockopt(41, IPV6_JOIN_GROUP, inet_pton(AF_INET6, 'ff02::77') + struct.pack('I', if_nametoindex('eth0')))
sender = socket(type=SOCK_DGRAM)
sender.setsockopt(SOL_IP, IP_MULTICAST_IF, inet_aton('%[1]s'))
def send_from(address):
    s = socket(type=SOCK_DGRAM); s.bind((address, 0)); s.sendto(address.encode(), ('232.7.7.7', 5002))`, source.ip)
	clone := source.roundTrip()
	clone.expect("app", "sender.sendto(b'hello', ('239.7.7.7', 5001)); anyone.recv(9), inet_ntoa(sender.getsockopt(SOL_IP, IP_MULTICAST_IF, 4))", "(b'hello', '"+clone.ip+"')")
	clone.expect("app", "send_from('127.0.0.8'); send_from('127.0.0.9'); chosen.recv(9)", "b'127.0.0.9'")
	clone.expect("app", "'ff020000000000000000000000000077' in open('/proc/net/igmp6').read()", "True")
}

func TestListenerMovesToTheNewLinkLocalAddress(t *testing.T) {
	t.Parallel()
	const isUsable = "any(l.startswith('fe80') and int(l.split()[4], 16) & 0x40 == 0 for l in open('/proc/net/if_inet6'))"
	source := newPod(t, "app").run()
	source.await("app", isUsable)
	source.eval("app", `
def own():
    fields = next(l for l in open('/proc/net/if_inet6') if l.startswith('fe80')).split()
    return socket.inet_ntop(socket.AF_INET6, bytes.fromhex(fields[0])), 5000, 0, int(fields[1], 16)
def call():
    c = socket.socket(socket.AF_INET6); c.connect(own())
    return c, server.accept()
server = socket.create_server(own(), family=socket.AF_INET6)
old, connection = own(), call()`)
	clone := source.roundTrip()
	clone.await("app", isUsable)
	clone.expect("app", "own() != old, len(call())", "(True, 2)")
}

func TestRenamedAndLinkedUnixSocketsKeepTheirNames(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app")
	source.mount("app", source.volume("empty-dir", "work"), "/work")
	source.run().eval("app", `
listen = lambda name: socket.create_server(name, family=socket.AF_UNIX)
def call(name):
    c = socket.socket(socket.AF_UNIX); c.connect(name)
    return c, servers[name].accept()[0]
servers = {}
servers['/tmp/renamed'] = listen('/tmp/a'); os.chmod('/tmp/a', 0o640); os.rename('/tmp/a', '/tmp/renamed')
servers['/tmp/a'] = listen('/tmp/a')
servers['/run/linked'] = listen('/tmp/b'); os.link('/tmp/b', '/run/linked'); os.unlink('/tmp/b')
servers['/work/c'] = servers['/work/second'] = listen('/work/c'); os.link('/work/c', '/work/second')
os.mkdir('/work/old'); servers['/work/new/d'] = listen('/work/old/d'); os.rename('/work/old', '/work/new')
os.chdir('/work'); servers['/work/e'] = listen('e')
servers['/var/run/f'] = listen('/var/run/f')
os.mkdir('/tmp/staging'); servers['/run/h'] = listen('/tmp/staging/h'); os.link('/tmp/staging/h', '/run/h'); os.unlink('/tmp/staging/h'); os.rmdir('/tmp/staging')
servers['/work/i'] = listen('/work/i'); os.link('/work/i', '/work/j'); outlasting = call('/work/i'); servers.pop('/work/i').close()
deleted = listen('/tmp/g'); os.unlink('/tmp/g')
client, accepted = call('/tmp/renamed')`)
	clone := source.roundTrip()
	clone.expect("app", "len([call(name) for name in servers])", "9")
	clone.expect("app", "sorted(os.listdir('/tmp')), oct(os.stat('/tmp/renamed').st_mode), client.send(b'x'), accepted.recv(1)", "(['a', 'renamed'], '0o140640', 1, b'x')")
	clone.roundTrip().expect("app", "len([call(name) for name in servers])", "9")
}

func TestUnixSocketsBetweenContainers(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app", "sidecar")
	source.mount("app", source.volume("empty-dir", "sockets"), "/sockets")
	source.mount("sidecar", source.volume("empty-dir", "sockets"), "/elsewhere")
	source.run().eval("sidecar", `
server = socket.create_server('/elsewhere/stream', family=socket.AF_UNIX)
receivers = [socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2)]
receivers[0].bind('/elsewhere/new'); os.link('/elsewhere/new', '/elsewhere/statsd'); os.unlink('/elsewhere/new')
receivers[1].bind('\0syslog')`)
	source.eval("app", `
def connect(name, kind=socket.SOCK_STREAM):
    s = socket.socket(socket.AF_UNIX, kind); s.connect(name)
    return s
link = connect('/sockets/stream')
senders = [connect(name, socket.SOCK_DGRAM) for name in ('/sockets/statsd', '\0syslog')]
senders[0].send(b'queued')`)
	source.eval("sidecar", "accepted = server.accept()[0]; accepted.send(b'unread')")
	dir := source.checkpoint()
	source.expect("app", "link.recv(9), link.send(b'x')", "(b'unread', 1)")

	for _, order := range [][]string{{"app", "sidecar"}, {"sidecar", "app"}} {
		clone := source.clone().prepare(dir).start(order...)
		clone.expect("app", "link.recv(9), link.recv(9), [s.send(b'new') for s in senders]", "(b'unread', b'', [3, 3])")
		clone.expect("sidecar", "accepted.recv(9), receivers[0].recv(9), [s.recv(9) for s in receivers]", "(b'', b'queued', [b'new', b'new'])")
		clone.eval("app", "link = connect('/sockets/stream'); link.send(b'again')")
		clone.expect("sidecar", "server.accept()[0].recv(9)", "b'again'")
	}
}

func TestUnixSocketsToTheNode(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	stream, err := net.Listen("unix", dir+"/stream")
	require.NoError(t, err)
	defer stream.Close()
	datagrams, err := net.ListenPacket("unixgram", dir+"/datagrams")
	require.NoError(t, err)
	defer datagrams.Close()

	source := newPod(t, "app")
	source.mount("app", dir, "/node")
	source.run().eval("app", "link = socket.socket(socket.AF_UNIX); link.connect('/node/stream')")
	accepted, err := stream.Accept()
	require.NoError(t, err)
	defer accepted.Close()
	source.eval("app", "s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.connect('/node/datagrams')")
	source.refusesCheckpoint(codes.FailedPrecondition, `process "python3"`, `/datagrams" outside the pod's network`)
	source.eval("app", "s.close()")
	source.roundTrip().expect("app", "link.recv(1)", "b''")
}
