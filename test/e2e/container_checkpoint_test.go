//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// kubelet's /checkpoint is this call, which containerd serves itself.
func TestRuncSavesOneContainerOfACloneWithConnectionsAndLocks(t *testing.T) {
	t.Parallel()
	source := newPod(t, "a", "b").namespaces(func(o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode_POD }).run()
	source.countOverLoopback("127.0.0.1")
	source.eval("a", "locked = open('/locked', 'w'); fcntl.flock(locked, fcntl.LOCK_EX)")
	clone := source.clone().lazily().restore(source.checkpoint())
	clone.eval("a", "unaccepted = socket.create_connection(listener.getsockname())")

	archive := filepath.Join(t.TempDir(), "container.tar")
	_, err := n.CheckpointContainer(ctx(t), &cri.CheckpointContainerRequest{ContainerId: clone.ids["a"], Location: archive})
	require.NoError(t, err)
	require.Contains(t, mustRun(t, "tar", "-tf", archive), "checkpoint/inventory.img")
	clone.requireCounting()
}
