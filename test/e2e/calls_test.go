//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func (p *pod) checkpointRequest(dir string) *cri.CheckpointPodRequest {
	req := &cri.CheckpointPodRequest{PodSandboxId: p.id, OutputPath: dir, Options: p.options}
	for _, c := range p.containers {
		req.ContainerIds = append(req.ContainerIds, p.ids[c.GetMetadata().GetName()])
	}
	return req
}

func (p *pod) tryCheckpoint(dir string) error {
	_, err := n.CheckpointPod(ctx(p.t), p.checkpointRequest(dir))
	return err
}

func (p *pod) checkpoint() string {
	p.t.Helper()
	dir := p.t.TempDir()
	require.NoError(p.t, p.tryCheckpoint(dir))
	return dir
}

// refusesCheckpoint asserts a clean failure: the pod is unharmed and nothing is left.
func (p *pod) refusesCheckpoint(code codes.Code, words ...string) {
	p.t.Helper()
	dir := p.t.TempDir()
	refused(p.t, p.tryCheckpoint(dir), code, words...)
	requireEmpty(p.t, dir)
	p.requireRunning()
}

// requireRunning asserts that each container takes an exec and a new connection, and that nothing is held.
func (p *pod) requireRunning() {
	p.t.Helper()
	for _, c := range p.containers {
		name := c.GetMetadata().GetName()
		require.Equal(p.t, "alive", p.sh(name, "echo alive"))
		if slices.Contains(c.GetCommand(), agentSource) {
			p.expect(name, "6 * 7", "42")
		}
	}
	if p.ip != "127.0.0.1" {
		require.NotContains(p.t, p.nftTables(), "cri-shim")
	}
}

func (p *pod) nftTables() string {
	sandbox, err := n.InspectPod(ctx(p.t), p.id)
	require.NoError(p.t, err)
	return mustRun(p.t, "nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", sandbox.Pid), "nft", "list", "tables")
}

func (p *pod) restoreRequest(dir string) *cri.RestorePodRequest {
	return &cri.RestorePodRequest{CheckpointPath: dir, Config: p.config, ContainerConfigs: p.containers, RuntimeHandler: p.handler, Options: p.options}
}

func (p *pod) tryPrepare(dir string) error {
	resp, err := n.RestorePod(ctx(p.t), p.restoreRequest(dir))
	if err != nil {
		return err
	}
	p.adopt(resp.GetPodSandboxId())
	for _, c := range resp.GetRestoredContainers() {
		p.ids[c.GetName()] = c.GetContainerId()
	}
	return nil
}

// prepare calls RestorePod and starts nothing.
func (p *pod) prepare(dir string) *pod {
	p.t.Helper()
	require.NoError(p.t, p.tryPrepare(dir))
	return p
}

func (p *pod) tryStart(container string) error {
	_, err := n.StartContainer(ctx(p.t), &cri.StartContainerRequest{ContainerId: p.ids[container]})
	return err
}

func (p *pod) start(containers ...string) *pod {
	p.t.Helper()
	for _, name := range containers {
		require.NoError(p.t, p.tryStart(name))
	}
	return p
}

func (p *pod) restore(dir string) *pod {
	p.t.Helper()
	p.prepare(dir)
	for _, c := range p.containers {
		p.start(c.GetMetadata().GetName())
	}
	return p
}

// roundTrip saves the pod, deletes it, and returns its restored clone.
func (p *pod) roundTrip() *pod {
	p.t.Helper()
	dir := p.checkpoint()
	p.remove()
	return p.clone().restore(dir)
}

func (p *pod) refusesRestore(dir string, code codes.Code, words ...string) {
	p.t.Helper()
	refused(p.t, p.tryPrepare(dir), code, words...)
	require.Empty(p.t, p.sandboxes(), "a failed restore leaves no sandbox")
}

// sandboxes asks containerd for those with the pod's UID.
func (p *pod) sandboxes() (ids []string) {
	list, err := n.Direct.ListPodSandbox(ctx(p.t), &cri.ListPodSandboxRequest{})
	require.NoError(p.t, err)
	for _, item := range list.GetItems() {
		if item.GetMetadata().GetUid() == p.config.GetMetadata().GetUid() {
			ids = append(ids, item.GetId())
		}
	}
	return ids
}

// leftoverState lists what cri-shim keeps about checkpoints and restores.
func leftoverState() (paths []string) {
	for _, pattern := range []string{"journal/checkpoint-*", "work/*", "restores/*", "lazy/*"} {
		matches, _ := filepath.Glob(filepath.Join(node.StateDir, pattern))
		paths = append(paths, matches...)
	}
	return paths
}
