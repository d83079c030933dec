//go:build release

package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// edit is a change to the release's source, and words of the report that it must cause, or must not.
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

const (
	// editedRelease is the commit whose source the edits fit. It need not be the last release.
	editedRelease = "51c453584355147101b1c4727200d2d429aa6446"
	settingsFile  = "cmd/cri-shim/internal/settings/settings.go"
)

var breakingEdits = []edit{
	{file: "cmd/cri-shim/hooks.go", from: `"check-removal"`, to: `"may-remove"`, report: "gone: command cri-shim check-removal"},
	{file: "cmd/cri-shim/checkpoints.go", from: `"list"`, to: `"dir"`, report: "gone: command cri-shim checkpoints list"},
	{file: "cmd/cri-shim/restore.go", from: `"allow-privileges"`, to: `"privileged"`, report: "gone: flag --allow-privileges of cri-shim restore"},
	{file: "cmd/cri-shim/checkpoints.go", from: `"namespace", "n"`, to: `"namespace", "s"`, report: "gone: shorthand -n for --namespace of cri-shim checkpoints ls"},
	{file: settingsFile, from: `f.StringSliceVar(&s.Pinning.Allowed`, to: `f.StringArrayVar(&s.Pinning.Allowed`, report: "gone: type stringSlice of --cpu-choices of cri-shim serve"},
	{file: settingsFile, from: `"max-queued-pulls"`, to: `"pull-queue"`, report: "configuration line max-queued-pulls = 1024"},
	{file: "server/internal/warm/annotations.go", from: `"cri-shim/may-differ"`, to: `"cri-shim/varies"`, report: "gone: annotation cri-shim/may-differ"},
	{file: "nri-plugins/pinning/config.go", from: `annotationPrefix + "scope"`, to: `annotationPrefix + "unit"`, report: "gone: annotation cri-shim/cpu-scope"},
	{file: "cmd/cri-shim/internal/daemon/monitor.go", from: `"pulls_waiting"`, to: `"pulls_queued"`, report: "gone: metric cri_shim_pulls_waiting"},
	{file: "cmd/cri-shim/internal/daemon/monitor.go", from: `"exclusive"`, to: `"pinned"`, report: `gone: metric cri_shim_cpus{pool="exclusive"}`},
	{file: "server/metrics.go", from: `"method", "code"`, to: `"method", "status"`, report: "gone: metric cri_shim_calls_total{code,method}"},
	{file: "server/internal/warm/report.go", from: `"outdated"`, to: `"stale"`, report: `gone: label value "outdated" of cri_shim_warm_starts_total`},
	{file: "checkpoint/internal/capture/capture.go", from: `observePhase("seal"`, to: `observePhase("complete"`, report: `gone: label value "seal" of cri_shim_checkpoint_phase_seconds`},
}

// harmlessEdits pass label values through an interface, a function value and a function literal.
var harmlessEdits = []edit{
	{file: "server/internal/warm/report.go", from: "func init() {", to: `
		type counter interface{ Count(event string) }
		type events struct{}
		func (*events) Count(event string) { checkpointEvents.WithLabelValues(event).Inc() }
		var sink counter = &events{}
		var count = sink.Count
		var countMove = func(outcome string) { moves.WithLabelValues(outcome).Inc() }
		func init() {`, report: `label value "capture_failed"`},
	{file: "server/internal/warm/push.go", from: `checkpointEvents.WithLabelValues("pushed").Inc()`, to: `sink.Count("pushed")`, report: `label value "pushed"`},
	{file: "server/internal/warm/share.go", from: `checkpointEvents.WithLabelValues("fetched").Inc()`, to: `count("fetched")`, report: `label value "fetched"`},
	{file: "server/internal/warm/reportmove.go", from: `moves.WithLabelValues("saved").Inc()`, to: `countMove("saved")`, report: `label value "saved"`},
}
