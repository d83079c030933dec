//go:build e2e

package e2e

import (
	"encoding/json"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

// The daemon does not need FellBack and Abandon, but a program that is written against package checkpoint may.
func TestPackageRestoresStepByStepWithoutTheDaemon(t *testing.T) {
	source := newPod(t, "a", "b").run()
	source.countOverLoopback("127.0.0.1")
	source.eval("a", "kept = 1")
	dir := source.checkpoint()
	forge(t, dir, "containers/1/checkpoint/fs-1.img", []byte("nonsense"))
	var manifest struct{ ID string }
	require.NoError(t, json.Unmarshal([]byte(readFile(t, dir+"/manifest.json")), &manifest))

	require.NoError(t, n.Shim.Stop(syscall.SIGTERM))
	shimClient := n.Client
	n.Client = n.Direct
	manager, err := checkpoint.NewManager(n.Direct, node.StateDir, checkpoint.Limits{Parallel: 1, Volumes: 1 << 20})
	require.NoError(t, err)
	defer func() {
		manager.Close()
		n.Client = shimClient
		require.NoError(t, n.Shim.Start(ctx(t)))
	}()

	run := func(containers ...string) *pod {
		clone := source.clone()
		req, err := manager.Restorable(ctx(t), &cri.RunPodSandboxRequest{Config: clone.config})
		require.NoError(t, err)
		sandbox, err := n.RunPodSandbox(ctx(t), req)
		require.NoError(t, err)
		clone.adopt(sandbox.GetPodSandboxId())
		inspected, err := n.InspectPod(ctx(t), clone.id)
		require.NoError(t, err)
		for _, name := range containers {
			created, err := n.CreateContainer(ctx(t), &cri.CreateContainerRequest{PodSandboxId: clone.id, SandboxConfig: clone.config, Config: clone.container(name)})
			require.NoError(t, err)
			clone.ids[name] = created.GetContainerId()
			require.NoError(t, manager.Prepare(ctx(t), checkpoint.Step{Pod: inspected, ContainerID: clone.ids[name], Dir: dir, CheckpointID: manifest.ID, OrCold: true}))
			clone.start(name)
		}
		return clone
	}

	whole := run("a", "b")
	require.True(t, whole.isRestored("a"))
	require.Empty(t, manager.FellBack(whole.id, whole.ids["a"]))
	require.Contains(t, manager.FellBack(whole.id, whole.ids["b"]), "CRIU")

	half := run("a")
	require.Contains(t, half.nftTables(), "cri-shim")
	require.NoError(t, manager.Abandon(half.id))
	require.NotContains(t, half.nftTables(), "cri-shim")
}
