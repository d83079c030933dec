//go:build release

package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// edit is an incompatible change to the release's source, and words of the report that it must cause.
// One without a report only completes the edit before it.
type edit struct {
	file     string
	from, to string
	report   string
}

func (e edit) apply(t *testing.T, dir string) {
	path := filepath.Join(dir, e.file)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(text), e.from)
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), e.from, e.to)), 0o644))
}

const settingsFile = "host/settings/settings.go"

var breakingEdits = []edit{
	{file: "server/listen.go", from: "path string) (net.Listener", to: "path string, _ ...int) (net.Listener", report: "Listen: changed"},
	{file: "server/internal/pulls/pulls.go", from: "UrgentNamespaces", to: "First", report: "gone: member UrgentNamespaces of server.PullLimits"},
	{file: settingsFile, from: "UrgentNamespaces", to: "First"},
	{file: "cmd/cri-shim/hooks.go", from: `"check-removal"`, to: `"may-remove"`, report: "gone: command cri-shim check-removal"},
	{file: "cmd/cri-shim/checkpoints.go", from: `"list"`, to: `"dir"`, report: "gone: command cri-shim checkpoints list"},
	{file: "cmd/cri-shim/restore.go", from: `"allow-privileges"`, to: `"privileged"`, report: "gone: flag --allow-privileges of cri-shim restore"},
	{file: "cmd/cri-shim/checkpoints.go", from: `"namespace", "n"`, to: `"namespace", "s"`, report: "gone: shorthand -n for --namespace of cri-shim checkpoints ls"},
	{file: settingsFile, from: `f.StringSliceVar(&s.Pinning.Allowed`, to: `f.StringArrayVar(&s.Pinning.Allowed`, report: "gone: type stringSlice of --cpu-choices of cri-shim serve"},
	{file: settingsFile, from: `"max-queued-pulls"`, to: `"pull-queue"`, report: "configuration line max-queued-pulls = 1024"},
	{file: "server/internal/warm/request.go", from: `"cri-shim/may-differ"`, to: `"cri-shim/varies"`, report: "gone: annotation cri-shim/may-differ"},
	{file: "nri-plugins/pinning/config.go", from: `annotationPrefix + "scope"`, to: `annotationPrefix + "unit"`, report: "gone: annotation cri-shim/cpu-scope"},
	{file: "cmd/cri-shim/internal/daemon/monitor.go", from: `"pulls_waiting"`, to: `"pulls_queued"`, report: "gone: metric cri_shim_pulls_waiting"},
	{file: "cmd/cri-shim/internal/daemon/monitor.go", from: `"exclusive"`, to: `"pinned"`, report: `gone: metric cri_shim_cpus{pool="exclusive"}`},
	{file: "server/metrics.go", from: `"method", "code"`, to: `"method", "status"`, report: "gone: metric cri_shim_calls_total{code,method}"},
	{file: "server/internal/warm/start.go", from: `coldError{"outdated"`, to: `coldError{"stale"`, report: `gone: label value "outdated" of cri_shim_warm_starts_total`},
	{file: "checkpoint/capture.go", from: `timed("seal"`, to: `timed("complete"`, report: `gone: label value "seal" of cri_shim_checkpoint_phase_seconds`},
}
