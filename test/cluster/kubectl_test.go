//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func kubectlSucceeds(args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := tryKubectl(ctx, "", args...)
		return err
	}
}

func kubectlCommand(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, node.Tool("kubernetes", "kubectl"), append([]string{"--kubeconfig", dir + "/kubeconfig", "--cache-dir", dir + "/cache"}, args...)...)
}

func tryKubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := kubectlCommand(ctx, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %q: %w: %s", args, err, stderr.String())
	}
	return strings.TrimSpace(string(out)), err
}

func kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := tryKubectl(t.Context(), "", args...)
	require.NoError(t, err)
	return out
}

// await repeats a kubectl command until its output has the wanted text.
func await(t testing.TB, want string, args ...string) {
	t.Helper()
	var out string
	var err error
	for deadline := time.Now().Add(2 * node.WaitTimeout()); time.Now().Before(deadline); time.Sleep(time.Second) {
		out, err = tryKubectl(t.Context(), "", args...)
		if strings.Contains(out, want) {
			return
		}
	}
	events, _ := tryKubectl(t.Context(), "", "get", "events", "--field-selector", "type=Warning")
	require.FailNow(t, "timed out", "kubectl %q gave %q, not %q: %v\n%s", args, out, want, err, events)
}

func field(path string) string { return "--output=jsonpath={" + path + "}" }

// create makes a pod from the lines of its spec. BUSYBOX stands for the image, and IDLE for that and a command.
func create(t *testing.T, name, spec string) {
	t.Helper()
	spec = strings.NewReplacer("IDLE", "image: "+node.Image("busybox")+", command: [sleep, inf]", "BUSYBOX", node.Image("busybox")).Replace(spec)
	_, err := tryKubectl(t.Context(), fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: test, terminationGracePeriodSeconds: 1, %s}}", name, spec), "create", "-f", "-")
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := tryKubectl(context.Background(), "", "delete", "--ignore-not-found", "pod", name)
		require.NoError(t, err)
	})
}

func run(t *testing.T, name, spec string) {
	t.Helper()
	create(t, name, spec)
	await(t, "True", "get", "pod", name, field(`.status.conditions[?(@.type=="Ready")].status`))
}

func metric(t testing.TB, series string) float64 {
	t.Helper()
	value, err := node.Metric(series)
	require.NoError(t, err)
	return value
}

func succeeded(method string) string {
	return `cri_shim_calls_total{code="OK",method="` + method + `"}`
}
