//go:build cluster

package cluster

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

const webServer = `image: BUSYBOX, command: [sh, -c, "echo hello | tee /tmp/index.html; exec httpd -f -p 8080 -h /tmp"]`

var unusedImage = &cri.ImageSpec{Image: node.Image("unused")}

func TestNodeIsReadyAndDeclaresItsFeatures(t *testing.T) {
	require.Contains(t, kubectl(t, "get", "node", "test", field(".status.declaredFeatures")), "UserNamespacesHostNetworkSupport")
	out, err := exec.Command(node.Binary(), "doctor").Output()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, "ok +kubelet +it talks to cri-shim", string(out))
	require.Positive(t, metric(t, succeeded("StreamContainers")), "kubelet lists by stream")

	image, err := node.NewImage(v1.Config{}, node.Layer(node.File{Name: "unused"}))
	require.NoError(t, errors.Join(err, n.Registry.Push("unused", image)))
	_, err = n.Images.PullImage(t.Context(), &cri.PullImageRequest{Image: unusedImage})
	require.NoError(t, err)
}

func TestEverydayPod(t *testing.T) {
	_, err := tryKubectl(t.Context(), "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: second, overhead: {podFixed: {memory: 20Mi}}}", "create", "-f", "-")
	require.NoError(t, err)
	run(t, "web", `runtimeClassName: heavy, volumes: [{name: work, emptyDir: {}}],
		initContainers: [
			{name: init, image: BUSYBOX, command: [touch, /work/ready], volumeMounts: [{name: work, mountPath: /work}]},
			{name: sidecar, IDLE, restartPolicy: Always, startupProbe: {exec: {command: [ls, /work/ready]}, periodSeconds: 1}, volumeMounts: [{name: work, mountPath: /work}]}],
		containers: [{name: app, `+webServer+`, startupProbe: {httpGet: {port: 8080}, periodSeconds: 1, failureThreshold: 60}}]`)
	require.Equal(t, "20Mi", kubectl(t, "get", "pod", "web", field(".spec.overhead.memory")))
	require.Regexp(t, `^10\.89\.\S+ fd00:89::\S+$`, kubectl(t, "get", "pod", "web", field(".status.podIPs[*].ip")))
	require.Equal(t, "hello", kubectl(t, "logs", "web", "-c", "app"))
	require.Equal(t, "ready", kubectl(t, "exec", "web", "-c", "sidecar", "--", "ls", "/work"))
	await(t, `"name": "sidecar"`, "get", "--raw", "/api/v1/nodes/test/proxy/stats/summary")

	kubectl(t, "debug", "web", "--image", node.Image("busybox"), "--container", "debugger", "--target", "app", "--profile", "baseline", "--", "ps")
	await(t, "httpd", "logs", "web", "-c", "debugger")

	forward := kubectlCommand(t.Context(), "port-forward", "web", "18080:8080")
	lines, err := forward.StdoutPipe()
	require.NoError(t, errors.Join(err, forward.Start()))
	require.True(t, bufio.NewScanner(lines).Scan())
	resp, err := http.Get("http://127.0.0.1:18080/")
	require.NoError(t, err)
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	require.Equal(t, "hello\n", string(body))
}

func resources(cpu string) string {
	return fmt.Sprintf(`{"requests": {"cpu": %q, "memory": "64Mi"}, "limits": {"cpu": %[1]q, "memory": "64Mi"}}`, cpu)
}

func awaitCPUs(t *testing.T, pod, container string, count int) {
	t.Helper()
	await(t, fmt.Sprintf("[%d]", count), "exec", pod, "-c", container, "--", "sh", "-c", "echo [$(nproc)]")
}

func restarts(t testing.TB, pod string) string {
	return kubectl(t, "get", "pod", pod, field(".status..restartCount"))
}

func TestResizeOfAContainerAndASidecar(t *testing.T) {
	all := runtime.NumCPU()
	run(t, "resized", fmt.Sprintf(`initContainers: [{name: sidecar, IDLE, restartPolicy: Always, resources: %s}], containers: [{name: app, IDLE, resources: %[1]s}]`, resources("100m")))
	resize := func(list, name, cpu string) {
		kubectl(t, "patch", "pod", "resized", "--subresource", "resize", "--patch", fmt.Sprintf(`{"spec": {%q: [{"name": %q, "resources": %s}]}}`, list, name, resources(cpu)))
	}
	resize("containers", "app", "1")
	awaitCPUs(t, "resized", "app", 1)
	require.Equal(t, "app", holders(t))
	resize("containers", "app", "200m")
	awaitCPUs(t, "resized", "app", all)
	resize("initContainers", "sidecar", "1")
	awaitCPUs(t, "resized", "sidecar", 1)
	require.Equal(t, "sidecar", holders(t))
	require.GreaterOrEqual(t, metric(t, succeeded("UpdatePodSandboxResources")), 3.0)
	require.Equal(t, "0 0", restarts(t, "resized"))
}

// holders returns the containers that have CPUs of their own.
func holders(t *testing.T) string {
	out, err := exec.Command(node.Binary(), "cpus", "-o", "json").Output()
	require.NoError(t, err)
	var picture struct{ Holders []struct{ Container string } }
	require.NoError(t, json.Unmarshal(out, &picture))
	var names []string
	for _, h := range picture.Holders {
		names = append(names, cmp.Or(h.Container, "pool"))
	}
	return strings.Join(names, " ")
}

func TestResizeOfAWholePod(t *testing.T) {
	run(t, "whole", `resources: `+resources("1")+`, containers: [{name: a, IDLE}, {name: b, IDLE}]`)
	awaitCPUs(t, "whole", "b", 1)
	require.Equal(t, "pool", holders(t))
	resize := func(cpu string) {
		kubectl(t, "patch", "pod", "whole", "--subresource", "resize", "--patch", `{"spec": {"resources": `+resources(cpu)+`}}`)
	}
	resize("500m")
	awaitCPUs(t, "whole", "a", runtime.NumCPU())
	resize("1")
	awaitCPUs(t, "whole", "a", 1)
	awaitCPUs(t, "whole", "b", 1)
	require.Equal(t, "pool", holders(t))
	require.Equal(t, "0 0", restarts(t, "whole"))
}

func TestHostNetworkWithoutHostUsers(t *testing.T) {
	run(t, "shifted", `hostNetwork: true, hostUsers: false, containers: [{name: app, `+webServer+`, readinessProbe: {httpGet: {host: 127.0.0.1, port: 8080}, periodSeconds: 1}}]`)
	require.Regexp(t, `^0 +[1-9]\d+ +65536$`, kubectl(t, "exec", "shifted", "--", "cat", "/proc/self/uid_map"))
}

func TestRestartAllContainers(t *testing.T) {
	run(t, "all", `restartPolicy: Never, containers: [{name: bystander, IDLE},
		{name: trigger, image: BUSYBOX, command: [sh, -c, "until [ -e /go ]; do sleep 0.2; done; exit 88"], restartPolicy: Never,
		 restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [88]}}]}]`)
	_, _ = tryKubectl(t.Context(), "", "exec", "all", "-c", "trigger", "--", "touch", "/go") // The container may exit under it.
	await(t, "1 1", "get", "pod", "all", field(".status..restartCount"))
}

func TestPullLimitUnderABurst(t *testing.T) {
	release := make(chan struct{})
	registry, err := node.StartRegistry("127.0.0.1:0", func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			<-release
			next.ServeHTTP(w, r)
		})
	})
	require.NoError(t, err)
	busybox, err := node.Busybox()
	require.NoError(t, err)
	for i := range 5 {
		image, err := node.NewImage(v1.Config{}, busybox, node.Layer(node.File{Name: rand.Text()}))
		require.NoError(t, errors.Join(err, registry.Push(fmt.Sprint("burst", i), image)))
	}
	// The last three share their images with others.
	for i := range 8 {
		create(t, fmt.Sprint("burst", i), fmt.Sprintf(`containers: [{name: app, image: "%s/burst%d", command: [sleep, inf]}]`, registry.Address, i%5))
	}
	await(t, strings.Repeat("Pulling ", 7)+"Pulling", "get", "events", "--field-selector", "reason=Pulling", `--output=go-template={{range .items}}{{if eq (slice .involvedObject.name 0 3) "bur"}}{{.reason}} {{end}}{{end}}`)
	load := []float64{metric(t, "cri_shim_pulls_running"), metric(t, "cri_shim_pulls_waiting")}
	close(release)
	require.Equal(t, []float64{2, 3}, load)
	await(t, strings.Repeat("Running ", 7)+"Running", "get", "pods", field(".items[*].status.phase"))
	kubectl(t, "delete", "pods", "--all")
}

func TestPodsSurviveCheckpointsAndChangesOfCRIShim(t *testing.T) {
	run(t, "probed", `containers: [
		{name: exec, image: BUSYBOX, command: [sh, -c, "heap=$(head -c 100000000 /dev/zero | tr '\\0' x); touch /up; while :; do sleep 1; done"],
		 startupProbe: {exec: {command: [ls, /up]}, periodSeconds: 1, failureThreshold: 60}, livenessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 1}},
		{name: http, `+webServer+`, livenessProbe: {httpGet: {port: 8080}, periodSeconds: 2, timeoutSeconds: 5}}]`)
	for range 5 {
		out, err := exec.Command(node.Binary(), "checkpoint", "default/probed", "--output", t.TempDir()).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	require.ErrorContains(t, n.Shim.Stop(syscall.SIGKILL), "killed")
	time.Sleep(5 * time.Second)
	require.NoError(t, n.Shim.Start(t.Context()))
	require.NoError(t, exec.Command("install", node.Binary(), dir+"/cri-shim").Run())
	require.NoError(t, n.Shim.Restart(t.Context(), syscall.SIGTERM))

	// kubelet has caught up once it has started another pod and run more probes.
	run(t, "later", `containers: [{name: app, IDLE}]`)
	require.Eventually(t, func() bool {
		probes, _ := node.Metric(succeeded("ExecSync"))
		return probes >= 3
	}, time.Minute, time.Second)
	require.Equal(t, "0 0", restarts(t, "probed"))
}

// kubelet collects images every five minutes, so this comes last.
func TestImageGarbageCollectionByAge(t *testing.T) {
	require.Eventually(t, func() bool {
		resp, err := n.Images.ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: unusedImage})
		return err == nil && resp.GetImage() == nil
	}, 11*time.Minute, time.Second)
	require.Positive(t, metric(t, succeeded("RemoveImage")))
}
