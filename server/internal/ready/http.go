package ready

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
)

const (
	userAgent      = "cri-shim"
	maxHeaderBytes = 64 << 10
)

// unverifiedTLS is as kubelet's: a pod's certificate does not name its address.
func unverifiedTLS() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true}
}

// send makes one GET over conn, and follows no redirect.
func send(ctx context.Context, conn net.Conn, scheme kind, path string, probe *probeOptions) (*http.Response, error) {
	dial := dialOnce(conn)
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return dial() },
		TLSClientConfig:        unverifiedTLS(),
		ForceAttemptHTTP2:      scheme == kindHTTPS,
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s://%s%s", scheme, conn.RemoteAddr(), path), nil)
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"User-Agent": {userAgent}, "Accept": {"*/*"}}
	if probe != nil {
		maps.Copy(req.Header, probe.header)
		req.Host = cmp.Or(probe.header.Get("Host"), req.Host)
	}
	return transport.RoundTrip(req)
}

// get takes a redirect for success, unless it is a probe's that kubelet would follow. It fails if there is no answer.
func get(ctx context.Context, conn net.Conn, scheme kind, path string, probe *probeOptions) (Result, error) {
	resp, err := send(ctx, conn, scheme, path, probe)
	if err != nil {
		return Result{}, err
	}
	defer resp.Body.Close()
	code := resp.StatusCode
	target, err := resp.Location()
	isLocalRedirect := err == nil && code/100 == 3 && target.Hostname() == resp.Request.URL.Hostname()
	if probe != nil && isLocalRedirect {
		return Result{Detail: "it redirects too often", LooksLikeMistake: true, redirect: target}, nil
	}
	return Result{
		Ready:  code >= http.StatusOK && code < http.StatusBadRequest,
		Detail: strings.TrimSpace(fmt.Sprintf("the answer is %d %s", code, http.StatusText(code))),
		// A server that is still starting gives a 5xx.
		LooksLikeMistake: code < http.StatusInternalServerError,
	}, nil
}
