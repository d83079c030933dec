//go:build release

package release

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// buildDescribing builds a tree's cri-shim with testdata/describe.go, and leaves the tree as it is.
func buildDescribing(t *testing.T, dir string) string {
	describe, err := filepath.Abs("testdata/describe.go")
	require.NoError(t, err)
	overlay, err := json.Marshal(struct{ Replace map[string]string }{
		Replace: map[string]string{"cmd/cri-shim/describe_for_release.go": describe},
	})
	require.NoError(t, err)
	out := t.TempDir()
	require.NoError(t, os.WriteFile(out+"/overlay.json", overlay, 0o644))
	run(t, dir, "go", "build", "-buildvcs=false", "-ldflags=-s", "-overlay", out+"/overlay.json", "-o", out, "./cmd/cri-shim")
	return out + "/cri-shim"
}

func describeCommands(t *testing.T, binary string) []string {
	return lines(run(t, "", binary, "describe-commands"))
}

// refusedKeys gives the later binary each line of the configuration that the release prints.
func refusedKeys(t *testing.T, released, later string) (refused []string) {
	file := filepath.Join(t.TempDir(), "config.toml")
	require.NoError(t, os.WriteFile(file, nil, 0o644))
	for _, line := range lines(run(t, "", released, "config", "--config", file)) {
		require.NoError(t, os.WriteFile(file, []byte(line), 0o644))
		out, err := exec.CommandContext(t.Context(), later, "config", "--config", file).CombinedOutput()
		if err != nil {
			refused = append(refused, fmt.Sprintf("refused: configuration line %s: %s", line, strings.TrimSpace(string(out))))
		}
	}
	return refused
}

type metric struct {
	name string
	// labels are sorted. One with a fixed value is spelled name="value".
	labels []string
}

var metricDescription = regexp.MustCompile(`fqName: "(cri_shim_\w+)".* constLabels: {(.*)}, variableLabels: {(.*)}}`)

// describeMetrics asks a running daemon, since some metrics exist only once it serves. It needs no containerd.
func describeMetrics(t *testing.T, binary string) (metrics []metric) {
	var stdout, stderr strings.Builder
	daemon := exec.CommandContext(t.Context(), binary, "serve", "--config", os.DevNull, "--state-dir", t.TempDir(),
		"--metrics-address", node.MetricsAddress, "--cpu-pinning", "--warm-start-namespace", "default")
	daemon.Stdout = &stdout
	daemon.Stderr = &stderr
	require.NoError(t, daemon.Start())
	serving := node.Await(t.Context(), func(context.Context) error {
		_, err := node.Metric("go_goroutines")
		return err
	})
	require.NoError(t, daemon.Process.Signal(syscall.SIGUSR1))
	require.NoError(t, daemon.Wait(), "%s", &stderr)
	require.NoError(t, serving, "%s", &stderr)

	for _, match := range metricDescription.FindAllStringSubmatch(stdout.String(), -1) {
		labels := strings.FieldsFunc(match[2]+","+match[3], func(r rune) bool { return r == ',' })
		slices.Sort(labels)
		metrics = append(metrics, metric{name: match[1], labels: labels})
	}
	return metrics
}

// metricItems keeps a metric's labels together: a new label splits its series, and so changes the results of queries.
func metricItems(metrics []metric) (items []string) {
	for _, m := range metrics {
		items = append(items, fmt.Sprintf("metric %s{%s}", m.name, strings.Join(m.labels, ",")))
	}
	return items
}
