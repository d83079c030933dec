// Package noderegistry reaches a registry as the node does for images: through containerd's mirrors, certificates
// and proxy, and with kubelet's logins. It finds those settings from the running processes, so they need no copy.
package noderegistry

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/prometheus/procfs"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/kubelet"
	"github.com/cri-shim/cri-shim/runtime"
)

// maxIdleConnections is enough for a download's requests to keep theirs.
const maxIdleConnections = 16

// Host is a registry or one of its mirrors.
type Host struct {
	// Name may have a port.
	Name      string
	PlainHTTP bool
	Transport http.RoundTripper
	CanPull   bool
	// IsUpstream is set for the last, to which a push goes.
	IsUpstream bool
}

// Hosts lists those for a registry, in the order in which to try them. If containerdSocket is empty or nothing listens there, that is the registry alone.
func Hosts(ctx context.Context, containerdSocket, registry string, plainHTTP bool) ([]Host, error) {
	node, err := readSettings(ctx, containerdSocket)
	if err != nil {
		return nil, err
	}
	options := config.HostOptions{DefaultScheme: "https", HostDir: node.hostDir, UpdateClient: node.updateClient}
	if plainHTTP {
		options.DefaultScheme = "http"
	}
	configured, err := config.ConfigureHosts(ctx, options)(registry)
	if err != nil {
		return nil, fmt.Errorf("read containerd's settings for %s: %w", registry, err)
	}
	var hosts []Host
	for i, host := range configured {
		hosts = append(hosts, Host{
			Name:       host.Host,
			PlainHTTP:  host.Scheme == "http",
			Transport:  hostTransport{host: host, registry: registry},
			CanPull:    host.Capabilities.Has(docker.HostCapabilityPull | docker.HostCapabilityResolve),
			IsUpstream: i == len(configured)-1,
		})
	}
	return hosts, nil
}

// settings are those of the running containerd.
type settings struct {
	hostsDirs []string
	proxy     *httpproxy.Config
}

func readSettings(ctx context.Context, socket string) (settings, error) {
	s := settings{proxy: httpproxy.FromEnvironment()}
	process, ok := listenerOf(ctx, socket)
	if !ok {
		return s, nil
	}
	// Either is empty if containerd has just ended.
	args, _ := process.CmdLine()
	environment, _ := process.Environ()
	if s.proxy.HTTPProxy == "" && s.proxy.HTTPSProxy == "" {
		get := func(name string) string {
			return cmp.Or(variable(environment, name), variable(environment, strings.ToLower(name)))
		}
		s.proxy = &httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}
	}
	var err error
	s.hostsDirs, err = runtime.RegistryHostsDirs(cmp.Or(kubelet.FlagValue(args, "--config"), kubelet.FlagValue(args, "-c"), "/etc/containerd/config.toml"))
	return s, err
}

func variable(environment []string, name string) string {
	for _, entry := range environment {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func listenerOf(ctx context.Context, socket string) (_ procfs.Proc, ok bool) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return procfs.Proc{}, false
	}
	defer conn.Close()
	raw, _ := conn.(*net.UnixConn).SyscallConn() // It is open.
	peer := new(unix.Ucred)
	_ = raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err != nil || int(peer.Uid) != os.Geteuid() {
		return procfs.Proc{}, false
	}
	process, err := procfs.NewProc(int(peer.Pid))
	return process, err == nil
}

func (s settings) hostDir(registry string) (string, error) {
	for _, root := range s.hostsDirs {
		if dir, err := config.HostDirFromRoot(filepath.Clean(root))(registry); !errdefs.IsNotFound(err) {
			return dir, err
		}
	}
	return "", nil
}

func (s settings) updateClient(client *http.Client) error {
	if transport, ok := client.Transport.(*http.Transport); ok {
		proxy := s.proxy.ProxyFunc()
		transport.Proxy = func(req *http.Request) (*url.URL, error) { return proxy(req.URL) }
		transport.MaxIdleConns = maxIdleConnections
		transport.MaxIdleConnsPerHost = maxIdleConnections
	}
	return nil
}

// hostTransport gives requests to the host its path and its headers. Those to a token service or a blob store pass as they are.
type hostTransport struct {
	host     docker.RegistryHost
	registry string
}

func (t hostTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	rest, isAPI := strings.CutPrefix(req.URL.Path, "/v2/")
	if req.URL.Host != t.host.Host || !isAPI {
		return t.host.Client.Transport.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	maps.Copy(req.Header, t.host.Header)
	// A place that the host itself has named, in a redirect or for an upload, is complete.
	if req.Response == nil && req.URL.RawQuery == "" {
		req.URL.Path = t.host.Path + "/" + rest
		if t.host.Host != t.registry {
			req.URL.RawQuery = url.Values{"ns": {t.registry}}.Encode()
		}
	}
	return t.host.Client.Transport.RoundTrip(req)
}
