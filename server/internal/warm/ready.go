package warm

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
	"github.com/cri-shim/cri-shim/runtime"
)

const probeTimeout = 5 * time.Second

// readySignal is how a pod shows that it is worth capturing. It has a port or a file, and never a host.
type readySignal struct {
	// text is the annotation's value.
	text string
	port string
	// path is that of an HTTP request, if one is to be made.
	path *url.URL
	file string
}

func parseReadySignal(text string) (*readySignal, error) {
	kind, rest, _ := strings.Cut(text, ":")
	port, path, hasPath := strings.Cut(rest, "/")
	number, err := strconv.ParseUint(port, 10, 16)
	hasPort := err == nil && number > 0
	switch {
	case len(text) > unix.PathMax:
	case kind == "file" && port == "" && path != "":
		return &readySignal{text: text, file: rest}, nil
	case kind == "tcp" && hasPort && !hasPath:
		return &readySignal{text: text, port: port}, nil
	case kind == "http" && hasPort:
		if parsed, err := url.ParseRequestURI("/" + path); err == nil {
			return &readySignal{text: text, port: port, path: parsed}, nil
		}
	}
	return nil, badValue(automaticKey, text, "such as http:8080/ready, tcp:5432 or file:/tmp/ready")
}

// probeResult is the result of one look for the signal.
type probeResult struct {
	ready bool
	// inconclusive says that the look could not be made.
	inconclusive bool
	// connected says that something listens on the signal's port.
	connected bool
	// detail is what was seen instead of the signal.
	detail           string
	looksLikeMistake bool
}

// prober looks for the signal in one pod.
type prober struct {
	starter *Starter
	pod     *runtime.Pod
	signal  *readySignal
	sandbox *sandbox
	// pids are the containers' first processes, as of the start that ended at listedAfter.
	pids        []int
	listed      bool
	listedAfter *time.Time
}

func (s *Starter) newProber(pod *runtime.Pod, signal *readySignal, sandbox *sandbox) *prober {
	return &prober{starter: s, pod: pod, signal: signal, sandbox: sandbox}
}

func (p *prober) look(ctx context.Context) probeResult {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if p.signal.file != "" {
		return p.lookForFile(ctx)
	}
	conn := p.connect(ctx)
	if conn == nil {
		return probeResult{detail: "nothing listens on port " + p.signal.port}
	}
	defer conn.Close()
	if p.signal.path == nil {
		return probeResult{ready: true}
	}
	return p.get(ctx, conn)
}

// connect returns nil if nothing listens.
func (p *prober) connect(ctx context.Context) (conn net.Conn) {
	netns, _ := runtime.Namespace(p.pod.Spec, specs.NetworkNamespace)
	for _, ip := range append(p.pod.IPs(), "127.0.0.1") {
		// With one literal address, the socket is made on the calling thread.
		err := thread.Join(netns, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip, p.signal.port))
			return err
		})
		if err == nil {
			return conn
		}
	}
	return nil
}

// get follows no redirect, and like kubelet takes one for success.
func (p *prober) get(ctx context.Context, conn net.Conn) probeResult {
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 64 << 10,
	}
	target := *p.signal.path
	target.Scheme = "http"
	target.Host = conn.RemoteAddr().String()
	req := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"User-Agent": {"cri-shim"}}}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return probeResult{connected: true, detail: "port " + p.signal.port + " gives no HTTP answer", looksLikeMistake: ctx.Err() == nil}
	}
	defer resp.Body.Close()
	code := resp.StatusCode
	return probeResult{
		ready:     code >= http.StatusOK && code < http.StatusBadRequest,
		connected: true,
		detail:    fmt.Sprintf("the answer is %d %s", code, http.StatusText(code)),
		// A server that is still starting gives a 5xx.
		looksLikeMistake: code < http.StatusInternalServerError,
	}
}

func (p *prober) lookForFile(ctx context.Context) probeResult {
	if lastStart := p.sandbox.lastStart.Load(); !p.listed || lastStart != p.listedAfter {
		pids, err := p.firstProcesses(ctx)
		if err != nil {
			return probeResult{inconclusive: true}
		}
		p.pids = pids
		p.listed = true
		p.listedAfter = lastStart
	}
	return probeResult{
		ready:  slices.ContainsFunc(p.pids, func(pid int) bool { return existsIn(pid, p.signal.file) }),
		detail: "no container has the file",
	}
}

func (p *prober) firstProcesses(ctx context.Context) (pids []int, _ error) {
	running, err := p.starter.runningContainers(ctx, p.pod.Status.GetId())
	if err != nil {
		return nil, err
	}
	for _, listed := range running {
		container, err := p.starter.containerd.InspectContainer(ctx, listed.GetId())
		if err != nil {
			return nil, err
		}
		pids = append(pids, container.Pid)
	}
	return pids, nil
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

// explain adds the ports that the pod does listen on. On the host network they would be the node's, which are not the pod's to know.
func (p *prober) explain(seen probeResult) probeResult {
	_, hasOwnNetwork := runtime.Namespace(p.pod.Spec, specs.NetworkNamespace)
	if p.signal.port == "" || seen.connected || !hasOwnNetwork {
		return seen
	}
	const maxPorts = 16
	if ports := listeningPorts(p.pod.Pid); len(ports) > 0 {
		seen.detail += ", and the pod listens on " + strings.Trim(fmt.Sprint(ports[:min(len(ports), maxPorts)]), "[]")
		seen.looksLikeMistake = true
	}
	return seen
}

func listeningPorts(pid int) (ports []uint64) {
	proc, err := procfs.NewFS(fmt.Sprintf("/proc/%d", pid))
	if err != nil {
		return nil
	}
	//nolint:staticcheck // Unlike netlink, these need no sock_diag module and no change of namespace.
	for _, table := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} {
		rows, _ := table() // IPv6 may be off.
		for _, row := range rows {
			if row.St == unix.BPF_TCP_LISTEN {
				ports = append(ports, row.LocalPort)
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}
