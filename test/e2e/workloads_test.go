//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// underLoad runs fn while four clients repeat a request, none of which may fail.
func underLoad(t *testing.T, request func() error, fn func()) {
	eventually(t, request)
	load, stop := context.WithCancel(ctx(t))
	defer stop()
	var group errgroup.Group
	var served atomic.Int64
	var failed atomic.Bool
	for range 4 {
		group.Go(func() error {
			for load.Err() == nil {
				if err := request(); err != nil {
					failed.Store(true)
					return err
				}
				served.Add(1)
				time.Sleep(time.Millisecond)
			}
			return nil
		})
	}
	serveSome := func() {
		goal := served.Load() + 50
		eventually(t, func() error { return unless(served.Load() >= goal || failed.Load(), "the load has stalled") })
	}
	serveSome()
	fn()
	serveSome()
	stop()
	require.NoError(t, group.Wait())
}

func (p *pod) roundTripUnderLoad(t *testing.T, request func(*pod) error) *pod {
	var dir string
	underLoad(t, func() error { return request(p) }, func() { dir = p.checkpoint() })
	p.remove()
	clone := p.clone().restore(dir)
	underLoad(t, func() error { return request(clone) }, func() {})
	return clone
}

func (p *pod) get(path string) (string, error) {
	resp, err := (&http.Client{Timeout: node.WaitTimeout()}).Get("http://" + p.ip + ":8080" + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), errors.Join(err, unless(resp.StatusCode == http.StatusOK, "%s", resp.Status))
}

func getRoot(p *pod) error {
	_, err := p.get("/")
	return err
}

func TestRedisUnderLoad(t *testing.T) {
	t.Parallel()
	source := newPod(t)
	source.add("redis", "redis", "redis-server", "--save", "", "--protected-mode", "no", "--enable-debug-command", "local")
	source.add("writer", "redis", "sh", "-c", "until redis-cli ping; do sleep 0.1; done; exec redis-cli -r -1 -i 0.001 incr count")
	source.run().awaitLog("writer", "10")
	source.sh("redis", "redis-cli debug populate 100000")
	clone := source.roundTripUnderLoad(t, func(p *pod) error {
		conn, err := p.dial("6379")
		if err != nil {
			return err
		}
		defer conn.Close()
		fmt.Fprint(conn, "INCR hits\r\n")
		reply, err := bufio.NewReader(conn).ReadString('\n')
		return errors.Join(err, unless(strings.HasPrefix(reply, ":"), "%q", reply))
	})
	require.Equal(t, "100002", clone.sh("redis", "redis-cli dbsize"))
	clone.awaitLog("writer", clone.sh("redis", "echo $(($(redis-cli get count) + 10))"))
}

// nginxPod runs its workers as user.
func nginxPod(t *testing.T, user string) *pod {
	p := newPod(t)
	p.add("nginx", "nginx", "sh", "-c", `echo "$0" >/tmp/nginx.conf; exec nginx -e stderr -c /tmp/nginx.conf`,
		"user "+user+`; daemon off; worker_processes 2; pid /tmp/pid; events {}
		http { access_log /tmp/access.log; server { listen 8080; location / { return 200 $pid; } } }`)
	return p
}

func testNginx(t *testing.T, user string) {
	clone := nginxPod(t, user).run().roundTripUnderLoad(t, getRoot)
	worker, err := clone.get("/")
	require.NoError(t, err)
	// An old worker waits a minute for a connection that the client opened and never used.
	http.DefaultClient.CloseIdleConnections()
	clone.sh("nginx", "kill -HUP 1; while [ -e /proc/"+worker+" ]; do sleep 0.1; done")
	eventually(t, func() error { return getRoot(clone) })
}

func TestNginxUnderLoad(t *testing.T) {
	t.Parallel()
	testNginx(t, "root root")
}

func TestPythonWorkersUnderLoad(t *testing.T) {
	t.Parallel()
	source := newPod(t, "app").run()
	source.eval("app", `
import http.server, multiprocessing
served = multiprocessing.Value('q', 0)
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, timeout = 'HTTP/1.0', None
    def do_GET(self):
        with served.get_lock():
            served.value += 1
        self.send_response_only(200); self.end_headers()
http.server.socketserver.TCPServer.request_queue_size = 64
server = http.server.socketserver.TCPServer(('', 8080), Handler)
workers = [multiprocessing.Process(target=server.serve_forever) for _ in range(3)]
for worker in workers: worker.start()
pool = multiprocessing.Pool(2)`)
	clone := source.roundTripUnderLoad(t, getRoot)
	clone.expect("app", "served.value > 150, [w.is_alive() for w in workers], pool.map(abs, [-1, -2])", "(True, [True, True, True], [1, 2])")
}
