//go:build helm

package helm

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkAgentMemory gives one agent 250 pods and 1,000 checkpoints, all of them its own node's.
func BenchmarkAgentMemory(b *testing.B) {
	const pods, stored, limitMiB = 250, 1000, 64
	manifest := pushService(b, "uvicorn")
	helm(b, "install", imageFlag(b), baseSettings, "--set=settings.store-max-size=0", "--wait")
	kubectl(b, "rollout status --namespace cri-shim daemonset/cri-shim-agent --timeout 3m")
	kubectl(b, "create namespace shop")
	kubectl(b, "label namespace shop cri-shim/warm-start=enabled")
	create(b, strings.Replace(manifest, "containers:", "nodeName: a\n      containers:", 1), "--namespace", "shop")
	await(b, "True", checkpoints)

	// With kubelet frozen the pods stay pending, and this machine need not run them. The agent cannot tell.
	shell(b, "a", "systemctl kill --signal STOP kubelet")
	kubectl(b, fmt.Sprint("scale --namespace shop deployment/uvicorn --replicas ", pods))
	shell(b, "a", fmt.Sprintf(`cd /var/lib/cri-shim/checkpoints/shop; first=$(ls); for i in $(seq 2 %d); do cp -al "$first" "copy-$i"; done`, stored))
	awaitShell(b, fmt.Sprintf("^%d$", pods), "a", `grep -o '"uid"' /var/lib/cri-shim/cluster/pods.json | wc -l`)
	eventually(b, fmt.Sprintf("^%d$", stored), func() (string, error) {
		out, err := tryKubectl(b, checkpoints)
		return strconv.Itoa(strings.Count(out, "Available")), err
	})

	// An agent that starts now gets them all at once. It runs in the first one's container, on another port.
	peaks := shell(b, "a", `first=$(pgrep -f '^/cri-shim-agent run')
		env $(tr '\0' ' ' </proc/$first/environ) nsenter --target $first --mount --net /cri-shim-agent run --node a --address :9901 &
		sleep 30
		awk '/VmHWM/ {print $2}' /proc/$first/status /proc/$!/status
		kill $!`)
	require.Len(b, strings.Fields(peaks), 2)
	for i, unit := range []string{"peak-MiB-grown", "peak-MiB-restarted"} {
		kib, err := strconv.ParseFloat(strings.Fields(peaks)[i], 64)
		require.NoError(b, err)
		b.ReportMetric(kib/1024, unit)
		if kib/1024 >= limitMiB {
			b.Errorf("%s is %.0f, and must stay under %d", unit, kib/1024, limitMiB)
		}
	}
}
