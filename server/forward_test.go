package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// One method for each path through the server.
var methods = []string{
	cri.RuntimeService_Version_FullMethodName,
	cri.RuntimeService_ExecSync_FullMethodName,
	cri.RuntimeService_RunPodSandbox_FullMethodName,
	cri.RuntimeService_ListPodSandbox_FullMethodName,
	cri.RuntimeService_StreamContainers_FullMethodName,
	cri.ImageService_ListImages_FullMethodName,
	"/runtime.v1.RuntimeService/NextYear",
	"/runtime.v2.Service/Anything",
}

func TestMessagesOfAnySizePassUnchanged(t *testing.T) {
	h := newHarness(t)
	h.startBackend(echo)
	for _, method := range append([]string{cri.ImageService_PullImage_FullMethodName}, methods...) {
		for _, request := range [][]byte{nil, unknownField([]byte("new")), unknownField(bytes.Repeat([]byte("0123456789abcdef"), 1<<20))} {
			reply, err := h.invoke(t.Context(), method, request)
			require.NoError(t, err, method)
			require.True(t, bytes.Equal(request, reply), "%s with %d bytes", method, len(request))
		}
	}
	reply, err := h.invoke(t.Context(), methods[0], []byte("not protobuf"), grpc.UseCompressor("gzip"))
	require.NoError(t, err)
	require.Equal(t, "not protobuf", string(reply))
}

func TestMetadataDeadlineAndStatusArriveIntact(t *testing.T) {
	failure, err := status.New(codes.OutOfRange, "as containerd put it").WithDetails(&cri.ImageSpec{Image: "detail"})
	require.NoError(t, err)
	h := newHarness(t)
	h.startBackend(func(_ string, stream grpc.ServerStream) error {
		md, _ := metadata.FromIncomingContext(stream.Context())
		deadline, _ := stream.Context().Deadline()
		stream.SetTrailer(metadata.Pairs("minutes-left", fmt.Sprint(time.Until(deadline).Round(time.Hour).Minutes())))
		if err := stream.SetHeader(metadata.MD{"seen": md["trace"], "seen-bin": md["blob-bin"]}); err != nil {
			return err
		}
		return failure.Err()
	})
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), "trace", "a", "trace", "b", "blob-bin", "\x00\xff"), 3*time.Hour)
	defer cancel()
	for _, method := range methods {
		var header, trailer metadata.MD
		_, err := h.invoke(ctx, method, nil, grpc.Header(&header), grpc.Trailer(&trailer))
		require.True(t, proto.Equal(failure.Proto(), status.Convert(err).Proto()), "%s: %v", method, err)
		require.Equal(t, []string{"a", "b"}, header["seen"], method)
		require.Equal(t, []string{"\x00\xff"}, header["seen-bin"], method)
		require.Equal(t, []string{"180"}, trailer["minutes-left"], method)
	}
}

func TestCancellationReachesContainerd(t *testing.T) {
	arrived := make(chan struct{})
	cancelled := make(chan struct{})
	h := newHarness(t)
	h.startBackend(func(_ string, stream grpc.ServerStream) error {
		arrived <- struct{}{}
		<-stream.Context().Done()
		cancelled <- struct{}{}
		return nil
	})
	for _, method := range methods {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			<-arrived
			cancel()
		}()
		_, err := h.invoke(ctx, method, nil)
		require.Equal(t, codes.Canceled, status.Code(err))
		<-cancelled
	}
}

func TestUnknownStreamGoesBothWays(t *testing.T) {
	h := newHarness(t)
	h.startBackend(echo)
	stream, err := h.client.Conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/runtime.v1.RuntimeService/Chat", rawFrames)
	require.NoError(t, err)
	for _, word := range []string{"one", "", "three"} {
		var reply frame
		require.NoError(t, stream.SendMsg(frameOf([]byte(word))))
		require.NoError(t, stream.RecvMsg(&reply))
		require.Equal(t, word, string(reply.bytes()))
	}
	require.NoError(t, stream.CloseSend())
	require.ErrorIs(t, stream.RecvMsg(new(frame)), io.EOF)
}

func TestRewrittenRepliesKeepUnknownFields(t *testing.T) {
	withUnknown := func(m proto.Message) proto.Message {
		m.ProtoReflect().SetUnknown(unknownField([]byte("new")))
		return m
	}
	replies := func(handler string) map[string]proto.Message {
		pods := []*cri.PodSandbox{withUnknown(&cri.PodSandbox{RuntimeHandler: handler}).(*cri.PodSandbox), {}}
		pod := withUnknown(&cri.PodSandboxStatus{RuntimeHandler: handler}).(*cri.PodSandboxStatus)
		return map[string]proto.Message{
			cri.RuntimeService_ListPodSandbox_FullMethodName:     withUnknown(&cri.ListPodSandboxResponse{Items: pods}),
			cri.RuntimeService_StreamPodSandboxes_FullMethodName: withUnknown(&cri.StreamPodSandboxesResponse{PodSandboxes: pods}),
			cri.RuntimeService_PodSandboxStatus_FullMethodName:   withUnknown(&cri.PodSandboxStatusResponse{Status: pod}),
			cri.RuntimeService_GetContainerEvents_FullMethodName: withUnknown(&cri.ContainerEventResponse{PodSandboxStatus: pod}),
		}
	}
	h := newHarness(t)
	h.startBackend(func(method string, stream grpc.ServerStream) error {
		return stream.SendMsg(frameOf(marshal(t, replies("runc.cri-shim")[method])))
	})
	for method, want := range replies("runc") {
		reply, err := h.invoke(t.Context(), method, nil)
		require.NoError(t, err)
		require.Equal(t, marshal(t, want), reply, method)
	}
}

func TestBareContainersDoNotStopTheServer(t *testing.T) {
	bare := &cri.ListContainersResponse{Containers: []*cri.Container{{Id: "no sandbox, labels or resources"}, {}}}
	h := newHarness(t)
	h.startBackend(func(_ string, stream grpc.ServerStream) error { return stream.SendMsg(frameOf(marshal(t, bare))) })
	list, err := h.client.ListContainers(t.Context(), &cri.ListContainersRequest{})
	require.NoError(t, err)
	require.True(t, proto.Equal(bare, list))
}
