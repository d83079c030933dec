package server

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/runtime"
)

// The backend here is a fake because containerd cannot be made to send unknown
// methods and fields, or to fail on demand. test/e2e has the real one.

type backendFunc func(method string, stream grpc.ServerStream) error

type harness struct {
	t       *testing.T
	dir     string
	client  *runtime.Client
	server  *Server
	stop    context.CancelFunc
	stopped chan error
}

func socketDir(t *testing.T) string {
	// The name of a test would make the path too long for a socket.
	dir, err := os.MkdirTemp("", "shim")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func dial(t *testing.T, path string) *runtime.Client {
	client, err := runtime.Dial(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// newHarness starts a server whose backend is not there yet.
func newHarness(t *testing.T, adjust ...func(*Server)) *harness {
	h := &harness{t: t, dir: socketDir(t), stopped: make(chan error, 1)}
	containerd := dial(t, filepath.Join(h.dir, "backend"))
	captures, err := capture.OpenJournal(h.dir)
	require.NoError(t, err)
	h.server = New(Config{Containerd: containerd, StateDir: h.dir, Captures: captures, Checkpoints: checkpoint.Limits{Parallel: 1}})
	for _, fn := range adjust {
		fn(h.server)
	}
	listener, err := Listen(t.Context(), filepath.Join(h.dir, "front"))
	require.NoError(t, err)
	var ctx context.Context
	ctx, h.stop = context.WithCancel(t.Context())
	t.Cleanup(h.stop)
	go func() { h.stopped <- h.server.Serve(ctx, listener) }()
	h.client = dial(t, filepath.Join(h.dir, "front"))
	return h
}

// startBackend returns once the server has connected to it.
func (h *harness) startBackend(serve backendFunc) *grpc.Server {
	listener, err := net.Listen("unix", filepath.Join(h.dir, "backend"))
	require.NoError(h.t, err)
	backend := grpc.NewServer(grpc.ForceServerCodecV2(frameCodec{}), grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			if method, _ := grpc.MethodFromServerStream(stream); method != "/test/Ping" {
				return serve(method, stream)
			}
			return echo("", stream)
		}))
	go func() { _ = backend.Serve(listener) }()
	h.t.Cleanup(backend.Stop)
	require.Eventually(h.t, func() bool {
		_, err := h.invoke(h.t.Context(), "/test/Ping", nil)
		return err == nil
	}, time.Minute, 5*time.Millisecond)
	return backend
}

func (h *harness) invoke(ctx context.Context, method string, request []byte, options ...grpc.CallOption) ([]byte, error) {
	var reply frame
	err := h.client.Conn.Invoke(ctx, method, frameOf(request), &reply, append(options, rawFrames)...)
	return reply.data.Materialize(), err
}

// echo sends back each message that it gets.
func echo(_ string, stream grpc.ServerStream) error {
	for {
		var f frame
		err := stream.RecvMsg(&f)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.SendMsg(&f); err != nil {
			return err
		}
	}
}

func marshal(t *testing.T, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	require.NoError(t, err)
	return data
}

// unknownField is one that no CRI message has.
func unknownField(value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, 9999, protowire.BytesType), value)
}
