package agent

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"golang.org/x/net/netutil"

	"github.com/cri-shim/cri-shim/internal/agentapi"
)

const (
	maxConnections = 16
	httpTimeout    = 10 * time.Second
)

// serveHTTP relays the daemon's metrics. Any pod may reach the port, so nothing else of a request is passed on.
func serveHTTP(ctx context.Context, address string, daemon *agentapi.Client, isFilled func() bool) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", relayMetrics(daemon))
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if !isFilled() {
			http.Error(w, "the API server has not answered yet", http.StatusServiceUnavailable)
		} else if _, err := agentapi.Ping.Call(r.Context(), daemon, agentapi.Empty{}); err != nil {
			http.Error(w, "cri-shim does not answer", http.StatusServiceUnavailable)
		}
	})

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: http.TimeoutHandler(mux, httpTimeout, "cri-shim does not answer"), ReadTimeout: httpTimeout, WriteTimeout: 2 * httpTimeout}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	err = server.Serve(netutil.LimitListener(listener, maxConnections))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func relayMetrics(daemon *agentapi.Client) http.Handler {
	return &httputil.ReverseProxy{
		Transport: daemon.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: "cri-shim", Path: agentapi.MetricsPath}
			r.Out.Header = http.Header{"Accept": r.In.Header["Accept"]}
			r.Out.Body = nil
			r.Out.ContentLength = 0
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, "cri-shim does not answer", http.StatusServiceUnavailable)
		},
	}
}
