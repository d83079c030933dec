//go:build e2e

package e2e

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

func httpStatus(t *testing.T, path string) int {
	resp, err := http.Get("http://" + node.MetricsAddress + path)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode
}

func metric(t *testing.T, series string) float64 {
	t.Helper()
	value, err := node.Metric(series)
	require.NoError(t, err)
	return value
}

func TestMetricsAndHealth(t *testing.T) {
	_, err := node.Metric("cri_shim_containerd_up")
	require.ErrorIs(t, err, syscall.ECONNREFUSED, "metrics are off until asked for")
	config := t.TempDir() + "/config.toml"
	writeFile(t, config, fmt.Sprintf("metrics-address = %q\n", node.MetricsAddress))
	pinOnTwoCPUs(t, "--config", config)
	awaitPinning(t)

	logBefore := n.Shim.Log()
	source := idlePod(t).guaranteed(1).run()
	require.Equal(t, logBefore, n.Shim.Log(), "an ordinary pod logs nothing")
	source.clone().guaranteed(0.5).restore(source.checkpoint())
	refused(t, n.Conn.Invoke(ctx(t), "/made.up/Method", &cri.VersionRequest{}, &cri.VersionResponse{}), codes.Unimplemented)
	for _, series := range []string{
		`cri_shim_calls_total{code="OK",method="RestorePod"}`, `cri_shim_calls_total{code="Unimplemented",method="other"}`,
		`cri_shim_checkpoint_phase_seconds_count{phase="frozen"}`, "cri_shim_checkpoint_size_bytes_count", "cri_shim_restore_size_bytes_count",
		`cri_shim_cpus{pool="exclusive"}`, "cri_shim_containerd_up",
	} {
		require.EqualValues(t, 1, metric(t, series), series)
	}
	require.Equal(t, []int{200, 200}, []int{httpStatus(t, "/healthz"), httpStatus(t, "/readyz")})

	require.NoError(t, n.Containerd.Stop(syscall.SIGTERM))
	away := []int{httpStatus(t, "/healthz"), httpStatus(t, "/readyz"), int(metric(t, "cri_shim_containerd_up"))}
	require.NoError(t, n.Containerd.Start(ctx(t)))
	eventually(t, func() error { return n.Shim.Ready(ctx(t)) })
	require.Equal(t, []int{200, 503, 0}, away)
}

// spanSink is an OTLP collector.
type spanSink struct {
	collector.UnimplementedTraceServiceServer
	mu      sync.Mutex
	parents map[string]string
	service map[string]string
}

func (s *spanSink) Export(_ context.Context, req *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range req.GetResourceSpans() {
		service := "containerd"
		if strings.Contains(resource.GetResource().String(), `"cri-shim"`) {
			service = "cri-shim"
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				id := hex.EncodeToString(span.GetSpanId())
				s.parents[id] = hex.EncodeToString(span.GetParentSpanId())
				s.service[id] = service
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// below returns the services of the chain of spans under one.
func (s *spanSink) below(id string) []string {
	for child, parent := range s.parents {
		if parent == id {
			return append([]string{s.service[child]}, s.below(child)...)
		}
	}
	return nil
}

func TestTracesJoinTheCallersToContainerds(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	sink := &spanSink{parents: map[string]string{}, service: map[string]string{}}
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, sink)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	n.Containerd.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + listener.Addr().String(), "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_BSP_SCHEDULE_DELAY=100"}
	t.Cleanup(func() {
		n.Containerd.Env = nil
		restart(t, n.Containerd, syscall.SIGTERM)
	})
	restart(t, n.Containerd, syscall.SIGTERM)
	serveWith(t, "--tracing-endpoint", listener.Addr().String())

	const caller = "00f067aa0ba902b7"
	_, err = n.Version(metadata.AppendToOutgoingContext(ctx(t), "traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-"+caller+"-01"), &cri.VersionRequest{})
	require.NoError(t, err)
	eventually(t, func() error {
		sink.mu.Lock()
		defer sink.mu.Unlock()
		chain := strings.Join(sink.below(caller), " ")
		return unless(strings.HasPrefix(chain, "cri-shim cri-shim containerd"), "the chain is %q", chain)
	})
}

// relay lets another user reach containerd, as a rootless containerd's socket would.
func relay(t *testing.T, path string, uid int) {
	require.NoError(t, errors.Join(node.Relay(t.Context(), "unix", path, node.ContainerdSocket), os.Chown(path, uid, uid)))
}

func TestRootlessForwardsAndSaysWhatItCannotDo(t *testing.T) {
	const (
		uid  = 1000
		home = "/run/user/1000"
	)
	mustRun(t, "install", "-D", node.Binary(), home+"/cri-shim")
	require.NoError(t, os.Chown(home, uid, uid))
	relay(t, home+"/containerd.sock", uid)
	rootless := func(verb string) *exec.Cmd {
		cmd := exec.CommandContext(ctx(t), home+"/cri-shim", verb, "--listen", home+"/cri.sock", "--containerd", home+"/containerd.sock", "--state-dir", home+"/state")
		ids := []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
		cmd.Dir = home
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids, Credential: &syscall.Credential{NoSetGroups: true}}
		return cmd
	}
	daemon := rootless("serve")
	require.NoError(t, daemon.Start())
	defer func() { require.NoError(t, errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait())) }()
	client, err := runtime.Dial(home + "/cri.sock")
	require.NoError(t, err)
	defer client.Close()

	p := idlePod(t)
	require.NoError(t, p.runSandbox())
	eventually(t, func() (err error) {
		p.ids["app"], err = node.RunContainer(ctx(t), client, p.id, p.config, p.container("app"))
		return err
	})
	_, err = client.CheckpointPod(ctx(t), p.checkpointRequest(home))
	refused(t, err, codes.FailedPrecondition, "user namespace")
	out, _ := rootless("doctor").Output()
	require.Contains(t, string(out), "yes  forwarding")
	require.Contains(t, string(out), "no   checkpoint and restore")
	require.Contains(t, string(out), "in a user namespace")
}

// raceDaemons starts several daemons at once, checks that exactly one serves, and kills it so that its socket is stale.
func raceDaemons(t *testing.T, socket string, stateDirs []string) {
	running, killAll := context.WithCancel(ctx(t))
	var daemons sync.WaitGroup
	defer daemons.Wait()
	defer killAll()
	exits := make(chan string, len(stateDirs))
	for _, stateDir := range stateDirs {
		daemons.Go(func() {
			out, _ := exec.CommandContext(running, node.Binary(), "serve", "--listen", socket, "--state-dir", stateDir).CombinedOutput()
			exits <- string(out)
		})
	}
	for range len(stateDirs) - 1 {
		require.Regexp(t, "another (cri-shim is starting|process is listening) on "+socket, <-exits)
	}
	client, err := runtime.Dial(socket)
	require.NoError(t, err)
	defer client.Close()
	eventually(t, func() error {
		_, err := client.Version(ctx(t), &cri.VersionRequest{})
		return err
	})
	require.Empty(t, exits)
}

func TestExactlyOneOfSeveralDaemonsServes(t *testing.T) {
	const socket = "/run/racing/cri.sock"
	shared := t.TempDir()
	for range 5 {
		raceDaemons(t, socket, []string{shared, shared, t.TempDir(), t.TempDir()})
	}
	_, err := command(t, node.Binary(), "serve", "--listen", socket)
	require.ErrorContains(t, err, "another cri-shim is using "+node.StateDir)
}

// threeKinds runs an ordinary, a pinned and a restored pod.
func threeKinds(t *testing.T) (ordinary, pinned, restored *pod) {
	awaitPinning(t)
	ordinary = newPod(t, "app").run()
	pinned = newPod(t, "app").guaranteed(1).run()
	return ordinary, pinned, ordinary.clone().restore(ordinary.checkpoint())
}

func TestRollBackToBareContainerd(t *testing.T) {
	first, _, _ := pinOnTwoCPUs(t)
	ordinary, pinned, restored := threeKinds(t)
	require.Contains(t, runJSON[doctorReport](t, "doctor").status("twins"), restored.config.GetMetadata().GetName())

	require.NoError(t, n.Shim.Stop(syscall.SIGTERM))
	shimClient := n.Client
	n.Client = n.Direct
	defer func() {
		n.Client = shimClient
		require.NoError(t, errors.Join(n.WriteDropIn(ctx(t)), n.Containerd.Restart(ctx(t), syscall.SIGTERM), n.Shim.Start(ctx(t))))
	}()
	require.Contains(t, mustRun(t, node.Binary(), "cpus", "release"), "Released 3 containers")
	require.NotEqual(t, first, pinned.cpus("app"))
	require.NoError(t, n.Containerd.Restart(ctx(t), syscall.SIGTERM))
	restored.requireRunning()
	restored.restartContainer("app")

	_, err := command(t, node.Binary(), "check-removal")
	require.ErrorContains(t, err, restored.config.GetMetadata().GetName())
	_, err = command(t, node.Binary(), "check-removal", "--containerd", "/run/absent.sock")
	require.ErrorContains(t, err, restored.id)
	restored.remove()
	mustRun(t, node.Binary(), "check-removal")
	require.NoError(t, errors.Join(os.Remove(node.DropIn), n.Containerd.Restart(ctx(t), syscall.SIGTERM)))
	ordinary.requireRunning()
	pinned.requireRunning()
}
