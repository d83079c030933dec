//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/test/internal/node"
)

// With CRI_SHIM_FIXTURES set to the runtime package's testdata, this also renews the fixture there.
func TestInspectAgreesWithVerboseStatus(t *testing.T) {
	t.Parallel()
	p := newPod(t)
	p.handler = "second"
	p.add("app", "busybox", "sleep", "600").Envs = []*cri.KeyValue{{Key: "COLOUR", Value: []byte("blue")}}
	p.run()
	podReply, err := n.Direct.PodSandboxStatus(ctx(t), &cri.PodSandboxStatusRequest{PodSandboxId: p.id, Verbose: true})
	require.NoError(t, err)
	containerReply, err := n.Direct.ContainerStatus(ctx(t), &cri.ContainerStatusRequest{ContainerId: p.ids["app"], Verbose: true})
	require.NoError(t, err)
	var wantPod runtime.Pod
	require.NoError(t, json.Unmarshal([]byte(podReply.GetInfo()["info"]), &wantPod))
	var wantContainer runtime.Container
	require.NoError(t, json.Unmarshal([]byte(containerReply.GetInfo()["info"]), &wantContainer))
	require.Equal(t, "/run/second", wantContainer.Options.Root)

	// The daemon inspects with its caller's metadata, which must not choose the namespace.
	call := metadata.AppendToOutgoingContext(ctx(t), "containerd-namespace", "other")
	for _, client := range []*runtime.Client{n.Direct, n.Client} {
		pod, err := client.InspectPod(call, p.id[:12])
		require.NoError(t, err)
		require.JSONEq(t, indentedJSON(t, &wantPod), indentedJSON(t, pod))
		require.Equal(t, "default/"+p.config.GetMetadata().GetName(), pod.Name())
		ctr, err := client.InspectContainer(call, p.ids["app"][:12])
		require.NoError(t, err)
		require.JSONEq(t, indentedJSON(t, &wantContainer), indentedJSON(t, ctr))
	}
	_, err = n.InspectContainer(ctx(t), "absent")
	refused(t, err, codes.NotFound)

	if dir := os.Getenv("CRI_SHIM_FIXTURES"); dir != "" {
		status, err := n.Direct.Status(ctx(t), &cri.StatusRequest{Verbose: true})
		require.NoError(t, err)
		fixture := indentedJSON(t, map[string]map[string]string{
			"pod":       podReply.GetInfo(),
			"container": containerReply.GetInfo(),
			"status":    status.GetInfo(),
		})
		withoutLocalPaths := strings.NewReplacer(node.Tool(), "/opt/tools", node.Binary(), "/usr/bin/cri-shim")
		writeFile(t, filepath.Join(dir, "containerd-"+containerdVersion+".json"), withoutLocalPaths.Replace(fixture)+"\n")
	}
}

func indentedJSON(t *testing.T, value any) string {
	data, err := json.MarshalIndent(value, "", "  ")
	require.NoError(t, err)
	return string(data)
}
