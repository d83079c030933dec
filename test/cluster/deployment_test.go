//go:build cluster

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func apply(t testing.TB, manifest string) {
	t.Helper()
	_, err := tryKubectl(t.Context(), manifest, "apply", "-f", "-")
	require.NoError(t, err)
}

// shim runs a command of cri-shim's. An error has its output.
func shim(args ...string) error {
	if out, err := exec.Command(node.Binary(), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("cri-shim %q: %w: %s", args, err, out)
	}
	return nil
}

// storedNames lists the checkpoints in the store.
func storedNames() (names []string, err error) {
	out, err := exec.Command(node.Binary(), "checkpoints", "ls", "-o", "json").Output()
	if err != nil {
		return nil, fmt.Errorf("list checkpoints: %w", err)
	}
	var entries []struct{ Name string }
	err = json.Unmarshal(out, &entries)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names, err
}

// emptyStore fails while a checkpoint is in use.
func emptyStore(context.Context) error {
	names, err := storedNames()
	if err != nil || len(names) == 0 {
		return err
	}
	return shim(append([]string{"checkpoints", "rm"}, names...)...)
}

// awaitStored waits until the store has that many checkpoints.
func awaitStored(t testing.TB, count int) {
	t.Helper()
	require.NoError(t, node.Await(t.Context(), func(context.Context) error {
		time.Sleep(node.WaitTimeout() / 100) // Each look starts a process.
		names, err := storedNames()
		if err == nil && len(names) != count {
			err = fmt.Errorf("the store has %q", names)
		}
		return err
	}))
}

// deployment follows the pods that have its name as their app label.
type deployment struct {
	t    testing.TB
	name string
	// ask returns a pod's answer, or an error while it has none.
	ask func(ip string) (string, error)
	// seen has the sandbox IDs of the pods so far, in order.
	seen []string
}

// deploy makes a deployment whose pods say on port 8080 what they hold in memory. It starts with no pods, and empties the store afterwards.
func deploy(t testing.TB, name, annotations, spec string) *deployment {
	apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 0, strategy: {type: Recreate}, selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}, annotations: {%s}}, spec: {nodeName: test, terminationGracePeriodSeconds: 1, %s}}}}`, name, annotations, spec))
	t.Cleanup(func() {
		_, err := tryKubectl(context.Background(), "", "delete", "deployment", name, "--cascade=foreground")
		require.NoError(t, err)
		require.NoError(t, node.Await(context.Background(), emptyStore))
	})
	return &deployment{t: t, name: name, ask: get}
}

// answer is a new pod's first reply, and how long that took from its last container's creation,
// which kubelet follows at once with StartContainer.
type answer struct {
	pod, ip, text string
	took          time.Duration
}

func (d *deployment) addPod() answer {
	d.t.Helper()
	var replicas int
	_, _ = fmt.Sscan(kubectl(d.t, "get", "deployment", d.name, field(".spec.replicas")), &replicas)
	kubectl(d.t, "scale", "deployment", d.name, "--replicas", fmt.Sprint(replicas+1))
	return d.nextPod()
}

func (d *deployment) nextPod() (a answer) {
	d.t.Helper()
	var sandbox *cri.PodSandbox
	require.NoError(d.t, node.Await(d.t.Context(), func(ctx context.Context) error {
		// A deleted pod's sandbox stays, stopped, until kubelet collects it.
		ready := &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}
		list, err := n.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{State: ready, LabelSelector: map[string]string{"app": d.name}}})
		i := slices.IndexFunc(list.GetItems(), func(p *cri.PodSandbox) bool { return !slices.Contains(d.seen, p.GetId()) })
		if i < 0 {
			return errors.Join(err, errors.New("there is no new pod"))
		}
		sandbox = list.GetItems()[i]
		return nil
	}))
	d.seen = append(d.seen, sandbox.GetId())
	a.pod = sandbox.GetMetadata().GetName()
	pod, err := n.InspectPod(d.t.Context(), sandbox.GetId())
	require.NoError(d.t, err)
	a.ip = pod.IPs()[0]
	err = node.Await(d.t.Context(), func(context.Context) (err error) {
		a.text, err = d.ask(a.ip)
		return err
	})
	answered := time.Now()
	if err != nil {
		require.FailNow(d.t, "the pod does not answer", "%v\n%s", err, logsOf(pod.Config))
	}
	a.took = answered.Sub(d.lastContainerCreated(sandbox.GetId()))
	return a
}

func (d *deployment) lastContainerCreated(podID string) time.Time {
	list, err := n.ListContainers(d.t.Context(), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: podID}})
	require.NoError(d.t, err)
	var created int64
	for _, c := range list.GetContainers() {
		created = max(created, c.GetCreatedAt())
	}
	return time.Unix(0, created)
}

func logsOf(pod *cri.PodSandboxConfig) []byte {
	out, _ := exec.Command("sh", "-c", `tail -n 20 "$0"/*/*.log`, pod.GetLogDirectory()).CombinedOutput()
	return out
}

func get(ip string) (string, error) { return request(ip, http.MethodGet, "/", "") }

// request sends its content as JSON to a pod's port 8080.
func request(ip, method, path, content string) (string, error) {
	req, err := http.NewRequest(method, "http://"+ip+":8080"+path, strings.NewReader(content))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/json")
	client := http.Client{Timeout: node.WaitTimeout() / 2, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %.2000s", resp.Status, body)
	}
	return strings.TrimSpace(string(body)), err
}
