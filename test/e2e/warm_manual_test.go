//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

// saidByShim returns cri-shim's lines in a container's log.
func (p *pod) saidByShim(container string) []string {
	lines, err := n.LogLines(ctx(p.t), p.ids[container])
	require.NoError(p.t, err)
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "cri-shim: ") })
}

func TestManualPodIsPreparedAndNotCaptured(t *testing.T) {
	config := allowWarmStarts(t)
	requirePrepared := func(p *pod, starts int) {
		t.Helper()
		sandbox, err := n.Direct.PodSandboxStatus(ctx(t), &cri.PodSandboxStatusRequest{PodSandboxId: p.id})
		require.NoError(t, err)
		require.Equal(t, "runc.cri-shim", sandbox.GetStatus().GetRuntimeHandler())
		require.EqualValues(t, "cold", p.record().Phase)
		require.Equal(t, slices.Repeat([]string{"cri-shim: prepared for `cri-shim checkpoint`, and not captured automatically"}, starts), p.saidByShim("app"))
	}
	source := newPod(t, "app").annotate("warm-start", "manual", "on-restore-failure", "fail").run()
	requirePrepared(source, 1)
	source.expect("app", tryFeatures, "EPERM EPROTONOSUPPORT")
	source.eval("app", "kept = 1")
	mustRun(t, node.Binary(), "checkpoint", source.id, "--name", "v1", config)
	source.restartContainer("app")
	requirePrepared(source, 2)

	source.remove()
	again := source.clone().annotate("warm-start", " Manual ")
	again.config.Metadata.Uid = source.config.GetMetadata().GetUid()
	requirePrepared(again.run(), 1)
	for _, outcome := range []string{"missing", "invalid", "unsupported", "failed"} {
		count, err := node.Metric(`cri_shim_warm_starts_total{outcome="` + outcome + `"}`)
		if err != nil {
			require.ErrorContains(t, err, "there is no series") // It was never counted.
		}
		require.Zero(t, count, outcome)
	}

	require.True(t, source.clone().annotate("warm-start", "manual", "restore-from", "v1").run().isRestored("app"))
	unlisted := source.clone().annotate("warm-start", "manual")
	unlisted.config.Metadata.Namespace = "unlisted"
	unlisted.run().requireCold("app", `off for namespace "unlisted"`)
}
