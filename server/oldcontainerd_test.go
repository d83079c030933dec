package server

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// These are the answers of containerd releases that the end-to-end tests do not run.

func TestResizeUnderstandsBothWaysOfSayingUnimplemented(t *testing.T) {
	answers := make(chan error, 1)
	h := newHarness(t)
	h.startBackend(func(method string, stream grpc.ServerStream) error {
		if method == cri.RuntimeService_UpdatePodSandboxResources_FullMethodName {
			return <-answers
		}
		return stream.SendMsg(frameOf(marshal(t, &cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{Id: "pod"}})))
	})
	resize := func(shares int64, answer error) error {
		answers <- answer
		_, err := h.client.UpdatePodSandboxResources(t.Context(), &cri.UpdatePodSandboxResourcesRequest{PodSandboxId: "p", Resources: &cri.LinuxContainerResources{CpuShares: shares}})
		return err
	}
	require.NoError(t, resize(10, status.Error(codes.Unimplemented, "unknown method")))
	require.NoError(t, resize(20, status.Error(codes.Unknown, "not implemented yet")))
	require.ErrorContains(t, resize(30, status.Error(codes.Unknown, "NRI sandbox update failed")), "NRI")
	size, _ := h.server.sizes.Get("pod")
	require.EqualValues(t, 20, size.Resources.GetCpuShares(), "a refusal changes nothing")
}

func TestStatusReportsHostNetworkUserNamespacesByVersion(t *testing.T) {
	for _, c := range []struct {
		version       string
		userns, works bool
	}{
		{version: "v2.3.0", userns: true, works: true},
		{version: "2.3.3+unknown", userns: true, works: true},
		{version: "v2.3.1", userns: false, works: false},
		{version: "v2.2.4", userns: true, works: false},
		{version: "odd", userns: true, works: false},
	} {
		h := newHarness(t)
		h.startBackend(func(method string, stream grpc.ServerStream) error {
			var reply proto.Message = &cri.StatusResponse{RuntimeHandlers: []*cri.RuntimeHandler{{Features: &cri.RuntimeHandlerFeatures{UserNamespaces: c.userns}}}}
			if method == cri.RuntimeService_Version_FullMethodName {
				reply = &cri.VersionResponse{RuntimeVersion: c.version}
			}
			return stream.SendMsg(frameOf(append(marshal(t, reply), unknownField(nil)...)))
		})
		reply, err := h.client.Status(t.Context(), &cri.StatusRequest{})
		require.NoError(t, err)
		require.Equal(t, c.works, reply.GetFeatures().GetUserNamespacesHostNetwork(), c.version)
		require.EqualValues(t, unknownField(nil), reply.ProtoReflect().GetUnknown())
	}
}
