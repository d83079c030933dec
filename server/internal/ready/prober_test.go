package ready

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func portOf(listener net.Listener) string {
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// serveWeb serves TLS if it has a configuration.
func serveWeb(t *testing.T, config *tls.Config) (port string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.RequestURI {
		case "/ready?full=1":
		case "/moved":
			http.Redirect(w, r, "/absent", http.StatusFound)
		case "/starting":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			http.NotFound(w, r)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if config == nil {
		server.Start()
	} else {
		server.TLS = config
		server.StartTLS()
	}
	return portOf(server.Listener)
}

func serveGRPC(t *testing.T, checks *health.Server) (port string) {
	server, listener := grpc.NewServer(), listen(t)
	if checks != nil {
		healthpb.RegisterHealthServer(server, checks)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return portOf(listener)
}

// serveGreeting speaks first and hangs up, as a mail server that is sent nonsense does.
func serveGreeting(t *testing.T) (port string) {
	listener := listen(t)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "220 mail ready\r\n")
			_ = conn.Close()
		}
	}()
	return portOf(listener)
}

func TestLooksAtRealServers(t *testing.T) {
	checks := health.NewServer()
	checks.SetServingStatus("up", healthpb.HealthCheckResponse_SERVING)
	checks.SetServingStatus("down", healthpb.HealthCheckResponse_NOT_SERVING)
	ports := strings.NewReplacer(
		"PLAIN", serveWeb(t, nil),
		"SECURE", serveWeb(t, &tls.Config{}),
		"SECOND", serveWeb(t, &tls.Config{NextProtos: []string{"h2"}}),
		"MUTUAL", serveWeb(t, &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12}),
		"HEALTH", serveGRPC(t, checks),
		"BARE", serveGRPC(t, nil),
		"MAIL", serveGreeting(t),
	)
	look := func(text string) (*Prober, Result) {
		signal, err := Parse(ports.Replace(text))
		require.NoError(t, err)
		prober := NewProber(signal, Network{})
		return prober, prober.Look(t.Context(), Containers{})
	}

	for _, text := range []string{
		"http:PLAIN/ready?full=1", "http:PLAIN/moved", "https:SECURE/ready?full=1", "https:SECOND/ready?full=1", "grpc:HEALTH", "grpc:HEALTH/up", "tcp:MAIL",
	} {
		_, seen := look(text)
		require.True(t, seen.Ready, "%s: %s", text, seen.Detail)
	}
	for _, c := range []struct {
		signal, want string
		isStarting   bool
	}{
		{signal: "https:SECURE/starting", want: "the answer is 503 Service Unavailable", isStarting: true},
		{signal: "grpc:HEALTH/down", want: "the answer is NOT_SERVING", isStarting: true},
		{signal: "http:PLAIN/absent", want: "the answer is 404 Not Found"},
		{signal: "grpc:HEALTH/absent", want: `the health service does not know the service "absent"`},
		{signal: "grpc:BARE", want: "the server has no gRPC health service; register grpc.health.v1.Health, or use a tcp signal"},
		{signal: "http:SECURE/x", want: "port SECURE speaks TLS; write https:SECURE/x"},
		{signal: "https:PLAIN/x", want: "port PLAIN speaks HTTP without TLS; write http:PLAIN/x"},
		{signal: "https:MUTUAL/x", want: `port MUTUAL refuses the connection with "tls: handshake failure"; write tcp:MUTUAL`},
		{signal: "http:HEALTH/x", want: "port HEALTH speaks gRPC and not HTTP; write grpc:HEALTH"},
		{signal: "grpc:PLAIN/up", want: "port PLAIN speaks HTTP and not gRPC; write http:PLAIN"},
		{signal: "grpc:SECURE", want: "port SECURE speaks TLS, and a grpc signal is sent without; write tcp:SECURE, or name a port without TLS"},
		{signal: "http:MAIL", want: "port MAIL gives no HTTP answer; if it speaks another protocol, write tcp:MAIL"},
	} {
		prober, seen := look(c.signal)
		require.False(t, seen.Ready, c.signal)
		require.Equal(t, ports.Replace(c.want), prober.Explain(t.Context(), seen), c.signal)
		require.Equal(t, !c.isStarting, seen.LooksLikeMistake, c.signal)
	}
}
