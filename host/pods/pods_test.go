package pods

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/runtime"
)

type lists struct{ cri.RuntimeServiceClient }

func (lists) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest, ...grpc.CallOption) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: []*cri.PodSandbox{
		{Id: "db01", Metadata: &cri.PodSandboxMetadata{Namespace: "shop", Name: "web"}},
		{Id: "aa02", Metadata: &cri.PodSandboxMetadata{Namespace: "blog", Name: "web"}},
		{Id: "aa03", Metadata: &cri.PodSandboxMetadata{Namespace: "shop", Name: "db"}},
	}}, nil
}

func (lists) ListContainers(context.Context, *cri.ListContainersRequest, ...grpc.CallOption) (*cri.ListContainersResponse, error) {
	return &cri.ListContainersResponse{Containers: []*cri.Container{
		{Id: "later", CreatedAt: 2, Metadata: &cri.ContainerMetadata{Name: "app"}},
		{Id: "earlier", CreatedAt: 1, Metadata: &cri.ContainerMetadata{Name: "sidecar"}},
	}}, nil
}

var client = &runtime.Client{RuntimeServiceClient: lists{}}

func TestANameWinsOverAnIDAndNothingIsGuessed(t *testing.T) {
	for ref, id := range map[string]string{"db": "aa03", "db0": "db01", "blog/web": "aa02"} {
		pod, err := Find(t.Context(), client, ref)
		require.NoError(t, err, ref)
		require.Equal(t, id, pod.GetId(), ref)
	}
	for ref, message := range map[string]string{"web": "use namespace/name", "aa": "use namespace/name", "": "no running pod", "cart": "no running pod"} {
		_, err := Find(t.Context(), client, ref)
		require.ErrorContains(t, err, message, ref)
	}
}

func TestContainersComeOldestFirst(t *testing.T) {
	ids, err := Running(t.Context(), client, nil, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"earlier", "later"}, ids)
	ids, err = Running(t.Context(), client, nil, []string{"app"})
	require.NoError(t, err)
	require.Equal(t, []string{"later"}, ids)
	_, err = Running(t.Context(), client, nil, []string{"app", "proxy"})
	require.ErrorContains(t, err, `no container "proxy"; it runs ["sidecar" "app"]`)
}
