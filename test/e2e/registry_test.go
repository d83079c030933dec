//go:build e2e

package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// relayTo counts what it passes on to the link's registry. check may refuse a request.
func (l *link) relayTo(count *atomic.Int32, check func(http.ResponseWriter, *http.Request) bool) http.Handler {
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: l.Address})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if check(w, r) {
			count.Add(1)
			relay.ServeHTTP(w, r)
		}
	})
}

func writeHosts(t *testing.T, registry, text string) {
	dir := node.ConfigDir + "/hosts/" + registry
	require.NoError(t, os.MkdirAll(dir, 0o755))
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	writeFile(t, dir+"/hosts.toml", text)
}

// runAsKubelet starts a process that has kubelet's name, and its flags for a credential provider that gives the password.
func runAsKubelet(t *testing.T, registry, password string) {
	dir := t.TempDir()
	writeFile(t, dir+"/providers.yaml", fmt.Sprintf(`{providers: [{name: cloud, apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: [%q],
		defaultCacheDuration: 1h, env: [{name: PASSWORD, value: %s}]}]}`, registry, password))
	const provider = `#!/bin/sh
grep -q '"image":"%s/checkpoints' && echo "{\"auth\": {\"%[1]s\": {\"username\": \"node\", \"password\": \"$PASSWORD\"}}}"`
	require.NoError(t, os.WriteFile(dir+"/cloud", fmt.Appendf(nil, provider, registry), 0o700))
	require.NoError(t, os.Symlink("/bin/sh", dir+"/kubelet"))
	kubelet := exec.Command(dir+"/kubelet", "-c", "read line", "sh",
		"--image-credential-provider-config", dir+"/providers.yaml", "--image-credential-provider-bin-dir="+dir)
	stdin, err := kubelet.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, kubelet.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = kubelet.Wait() // It fails at the end of its input.
	})
}

func TestTheRegistryIsReachedAsTheNodeReachesIt(t *testing.T) {
	l := newLink(t)
	var direct, mirrored atomic.Int32
	upstream := httptest.NewTLSServer(l.relayTo(&direct, func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password != "from-the-cloud" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return false
		}
		return true
	}))
	defer upstream.Close()
	registry := upstream.Listener.Addr().String()
	mirror := httptest.NewServer(http.StripPrefix("/cache", l.relayTo(&mirrored, func(w http.ResponseWriter, r *http.Request) bool {
		isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
		if !isRead || r.URL.Query().Get("ns") != registry {
			w.WriteHeader(http.StatusBadRequest)
			return false
		}
		return true
	})))
	defer mirror.Close()
	l.flags[1] = registry + "/checkpoints"
	config := allowWarmStarts(t, l.flags...)
	doctor := func() string {
		out, _ := command(t, node.Binary(), append([]string{"doctor"}, l.flags...)...) // Other checks may fail.
		return out
	}
	require.Regexp(t, "warning +registry .*certificate", doctor())

	authority := t.TempDir() + "/ca.crt"
	writeFile(t, authority, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw})))
	writeHosts(t, registry, fmt.Sprintf("ca = %q\n[host.%q]\ncapabilities = ['pull', 'resolve']\noverride_path = true\n", authority, mirror.URL+"/cache/v2"))
	runAsKubelet(t, registry, "from-the-cloud")
	require.Regexp(t, "ok +registry .*read and written", doctor())

	source := newPod(t, "app").run()
	source.eval("app", "kept = 1")
	l.publish(source, config, "v1")
	direct.Store(0)
	mirrored.Store(0)
	source.clone().annotate("restore-from", "v1").run().expect("app", "kept", "1")
	require.Greater(t, mirrored.Load(), direct.Load())

	mirror.Close()
	l.command(t, config, "rm", "v1")
	source.clone().annotate("restore-from", "v1").run().expect("app", "kept", "1")
	require.NotContains(t, n.Shim.Log(), "from-the-cloud")
}

func TestTheRegistryIsReachedThroughContainerdsProxy(t *testing.T) {
	l := newLink(t)
	var proxied atomic.Int32
	proxy := httptest.NewServer(l.relayTo(&proxied, func(_ http.ResponseWriter, r *http.Request) bool { return r.Host == "registry.invalid" }))
	defer proxy.Close()
	usual := n.Containerd.Env
	n.Containerd.Env = append(slices.Clone(usual), "HTTP_PROXY="+proxy.URL, "NO_PROXY=other.invalid", "no_proxy=")
	t.Cleanup(func() {
		n.Containerd.Env = usual
		restart(t, n.Containerd, syscall.SIGTERM)
	})
	restart(t, n.Containerd, syscall.SIGTERM)
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
		t.Setenv(name, "")
	}

	l.flags[1] = "http://registry.invalid/checkpoints"
	l.publish(idlePod(t).run(), allowWarmStarts(t), "v1")
	require.NotZero(t, proxied.Load())
	require.Contains(t, l.tags(t, "default"), "v1")
}

func TestAFailedPushIsRetriedEvenByTheNextDaemon(t *testing.T) {
	l := newLink(t)
	allowWarmStarts(t, l.flags...)
	first := automaticPod(newPod(t, "app"), "").run()
	l.cutNamespace.Store(new("default"))
	first.eval("app", listenOn9000)
	const failed = `cri_shim_warm_checkpoints_total{event="push_failed"}`
	awaitCountedOnce(t, failed)
	restart(t, n.Shim, syscall.SIGKILL)
	awaitCountedOnce(t, failed)

	l.cutNamespace.Store(nil)
	awaitCountedOnce(t, `cri_shim_warm_checkpoints_total{event="pushed"}`)
	require.Equal(t, 1, strings.Count(l.tags(t, "default"), "warm-"))
}
