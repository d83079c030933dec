package warm

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
	"github.com/cri-shim/cri-shim/runtime"
)

const probeLimit = 5 * time.Second

// readySignal is how a pod shows that it is worth capturing. It has a port or a file, and never a host.
type readySignal struct {
	port string
	// path is that of an HTTP request, if one is to be made.
	path *url.URL
	file string
}

func parseReadySignal(text string) (*readySignal, error) {
	kind, rest, _ := strings.Cut(text, ":")
	port, path, hasPath := strings.Cut(rest, "/")
	number, err := strconv.ParseUint(port, 10, 16)
	switch hasPort := err == nil && number > 0; {
	case len(text) > unix.PathMax:
	case kind == "file" && port == "" && path != "":
		return &readySignal{file: rest}, nil
	case kind == "tcp" && hasPort && !hasPath:
		return &readySignal{port: port}, nil
	case kind == "http" && hasPort:
		if parsed, err := url.ParseRequestURI("/" + path); err == nil {
			return &readySignal{port: port, path: parsed}, nil
		}
	}
	return nil, badValue(automaticKey, text, "such as http:8080/ready, tcp:5432 or file:/tmp/ready")
}

// isSeen looks in a pod whose containers have the given first processes.
func (s *readySignal) isSeen(ctx context.Context, pod *runtime.Pod, pids []int) bool {
	if s.file != "" {
		for _, pid := range pids {
			if existsIn(pid, s.file) {
				return true
			}
		}
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	netns, _ := runtime.Namespace(pod.Spec, specs.NetworkNamespace)
	for _, ip := range append(pod.IPs(), "127.0.0.1") {
		var conn net.Conn
		// With one literal address, the socket is made on the calling thread.
		if thread.Join(netns, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip, s.port))
			return err
		}) == nil {
			defer conn.Close()
			return s.path == nil || s.answers(ctx, conn)
		}
	}
	return false
}

// answers follows no redirect, and like kubelet takes one for success.
func (s *readySignal) answers(ctx context.Context, conn net.Conn) bool {
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
	}
	target := *s.path
	target.Scheme, target.Host = "http", conn.RemoteAddr().String()
	req := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"User-Agent": {"cri-shim"}}}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode >= http.StatusOK && resp.StatusCode < http.StatusBadRequest
}

// existsIn resolves links within the process's root, and opens nothing.
func existsIn(pid int, path string) bool {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", pid), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(root)
	fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	return err == nil && unix.Close(fd) == nil
}
