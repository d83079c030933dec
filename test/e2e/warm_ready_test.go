//go:build e2e

package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/cri-shim/cri-shim/internal/thread"
	"github.com/cri-shim/cri-shim/runtime"
)

// signalledPod describes the first pod of a workload of its own.
func signalledPod(template *pod, signal string) *pod {
	p := template.clone().annotate("warm-start", signal)
	p.config.Labels = map[string]string{"pod-template-hash": p.config.GetMetadata().GetName()}
	return p
}

// declarePorts does as kubelet does with a container's ports.
func (p *pod) declarePorts(container, ports string) *pod {
	p.container(container).Annotations = map[string]string{"io.kubernetes.container.ports": ports}
	return p
}

// serveWeb starts Python's HTTP server on port 9000, with a certificate that nobody trusts if secure. It has the page /issue.
func (p *pod) serveWeb(container string, secure bool) {
	p.eval(container, "import functools, http.server, ssl; "+
		"web = http.server.HTTPServer(('', 9000), functools.partial(http.server.SimpleHTTPRequestHandler, directory='/etc'), False)")
	if secure {
		sample := httptest.NewTLSServer(nil)
		sample.Close()
		certificate := sample.TLS.Certificates[0]
		key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
		require.NoError(p.t, err)
		both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})...)
		p.eval(container, "print(%q, file=open('/tls.pem', 'w'), flush=True); tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); tls.load_cert_chain('/tls.pem'); "+
			"web.socket = tls.wrap_socket(web.socket, server_side=True)", both)
	}
	p.eval(container, "kept = 1; web.server_bind(); web.server_activate(); background(web.serve_forever)")
}

func (p *pod) networkNamespace() string {
	info, err := n.Direct.InspectPod(ctx(p.t), p.id)
	require.NoError(p.t, err)
	namespace, _ := runtime.Namespace(info.Spec, "network")
	require.NotEmpty(p.t, namespace)
	return namespace
}

func listenOn9000In(t testing.TB, namespace string) (listener net.Listener) {
	require.NoError(t, thread.Join(namespace, func() (err error) {
		listener, err = net.Listen("tcp4", "0.0.0.0:9000")
		return err
	}))
	return listener
}

// serveHealth runs grpc-go's health service on port 9000 of the pod's network.
func (p *pod) serveHealth() *health.Server {
	listener := listenOn9000In(p.t, p.networkNamespace())
	server, checks := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, checks)
	go func() { _ = server.Serve(listener) }()
	p.t.Cleanup(server.Stop)
	return checks
}

func TestSignalsTakeWhatProbesTake(t *testing.T) {
	allowWarmStarts(t)
	template := newPod(t, "app")
	requireTold := func(p *pod, detail string) {
		t.Helper()
		p.awaitSaid("app", "not captured yet: the ready signal .* has not come: "+regexp.QuoteMeta(detail))
	}

	// The mistakes come first, since each is told only after some seconds.
	plainOnTLS := signalledPod(template, "http:9000/issue").run()
	plainOnTLS.serveWeb("app", true)
	tlsOnPlain := signalledPod(template, "https:9000/issue").run()
	tlsOnPlain.serveWeb("app", false)
	loopback := signalledPod(template, "tcp:9000").run()
	loopback.eval("app", "kept = socket.create_server(('127.0.0.2', 9000))")
	misnamed := signalledPod(template, "tcp:wbe").declarePorts("app", `[{"name":"web","containerPort":9000,"protocol":"TCP"}]`).run()
	service := signalledPod(template, "grpc:9000/shop.Cart").run()
	checks := service.serveHealth()
	signalledPod(template, "http://localhost:9000/issue").run().requireCold("app", "a signal has no host.*; write http:9000/issue")

	// The container that has the port's name starts after the watch has begun, and cri-shim restarts before the signal.
	named := signalledPod(newPod(t, "sidecar", "app"), "HTTPS://:web/issue?x=1")
	named.declarePorts("app", `[{"containerPort":9100,"protocol":"TCP"},{"name":"web","containerPort":9000,"protocol":"TCP"}]`).run()

	requireTold(plainOnTLS, "port 9000 speaks TLS; write https:9000/issue")
	requireTold(tlsOnPlain, "port 9000 speaks HTTP without TLS; write http:9000/issue")
	requireTold(loopback, "port 9000 is open only at 127.0.0.2:9000")
	requireTold(misnamed, `no container so far has a port named "wbe"; the names are web`)
	requireTold(service, `the health service does not know the service "shop.Cart"`)

	restart(t, n.Shim, syscall.SIGTERM)
	named.awaitWatchedAgain()
	named.serveWeb("app", true)
	checks.SetServingStatus("shop.Cart", healthpb.HealthCheckResponse_SERVING)
	named.awaitSaid("app", "captured as")
	service.awaitSaid("app", "captured as")
	awaitStored(t, 2)

	clone := signalledPod(named, "https:web/issue")
	clone.config.Labels = named.config.GetLabels()
	clone.run().expect("app", "import urllib.request; urllib.request.urlopen('https://127.0.0.1:9000/issue', context=ssl._create_unverified_context()).status", "200")
}

// awaitWatchedAgain waits for the daemon's next connection to a port that nothing listens on, which the pod counts as a failed attempt.
func (p *pod) awaitWatchedAgain() {
	const failedAttempts = "int(dict(zip(*[line.split() for line in open('/proc/net/snmp') if line.startswith('Tcp:')]))['AttemptFails'])"
	p.await("app", fmt.Sprintf("%s > %s", failedAttempts, p.eval("app", failedAttempts)))
}
