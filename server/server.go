// Package server is the CRI front. It forwards every call to containerd as
// undecoded frames, except for the few that cri-shim answers or changes.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/locker"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // A caller may compress.
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/checkpoint/capture"
	"github.com/cri-shim/cri-shim/checkpoint/transfer"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
	"github.com/cri-shim/cri-shim/runtime/hostnet"
	"github.com/cri-shim/cri-shim/server/internal/cluster"
	"github.com/cri-shim/cri-shim/server/internal/podsizes"
	"github.com/cri-shim/cri-shim/server/pulls"
)

const (
	// maxRequestBytes is well above the 16 MiB that kubelet and containerd allow.
	maxRequestBytes = 64 << 20
	windowSize      = 16 << 20
	// streamWorkers keep their grown stacks from call to call.
	streamWorkers = 16

	// drainTimeout is how long calls may go on after the order to stop, and
	// undoTimeout how long those that are then cancelled may take to clean up.
	drainTimeout = 10 * time.Second
	undoTimeout  = 20 * time.Second
)

// Config has the parts of a Server.
type Config struct {
	Containerd *runtime.Client
	StateDir   string
	// Captures is the journal in StateDir. The caller has undone what an earlier daemon left in it.
	Captures    *capture.Journal
	Checkpoints checkpoint.Limits
	Pulls       pulls.Limits
	WarmStarts  WarmStarts
	// Agent is where the agent is served, or nil if the node has none. Serve closes it.
	Agent net.Listener
	// Pinner is nil unless CPU pinning is on.
	Pinner Pinner
	// Options are added to the gRPC server's own.
	Options []grpc.ServerOption
}

// Server serves the CRI.
type Server struct {
	containerd  *runtime.Client
	checkpoints *checkpointing
	pulls       *pulls.Scheduler[pulled]
	sizes       *podsizes.Store
	resizing    locker.Locker
	hostnet     hostnet.Support
	cluster     *cluster.State
	agent       net.Listener
	remote      transfer.Remote
	pinner      Pinner
	options     []grpc.ServerOption
	traffic     trafficCounter

	// handlers has every unary method that is known. The others are forwarded as streams.
	handlers map[string]handler
	filters  map[string]filter
	// stopping ends when the server is told to stop.
	stopping context.Context
}

// New returns a server that is ready to Serve.
func New(config Config) *Server {
	s := &Server{
		containerd: config.Containerd,
		cluster:    cluster.Load(config.StateDir, config.Agent != nil),
		agent:      config.Agent,
		remote:     config.WarmStarts.Remote,
		pinner:     config.Pinner,
		options:    config.Options,
		pulls:      pulls.New[pulled](config.Pulls),
		sizes:      podsizes.Open(filepath.Join(config.StateDir, "pod-sizes")),
		hostnet:    hostnet.Support{Client: config.Containerd, StateDir: config.StateDir},
	}
	s.hostnet.Install()
	s.checkpoints = startCheckpointing(config, s.cluster, s.isPullingImages)
	s.handlers = s.routes()
	s.filters = s.replyFilters()
	return s
}

// Serve answers on listener until ctx ends, then lets calls finish for a bounded time.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer s.checkpoints.close()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { s.sizes.Retry(ctx) })
	background.Go(func() { s.sweep(ctx) })
	background.Go(func() { s.serveAgent(ctx) })
	s.stopping = ctx
	front := grpc.NewServer(append(slices.Clone(s.options),
		grpc.ForceServerCodecV2(frameCodec{}),
		grpc.UnknownServiceHandler(s.handle),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.StaticStreamWindowSize(windowSize),
		grpc.StaticConnWindowSize(windowSize),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.WaitForHandlers(true),
	)...)
	s.containerd.Conn.Connect()
	served := make(chan error, 1)
	go func() { served <- front.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, shutDown(front))
	case <-ctx.Done():
		return shutDown(front)
	}
}

func shutDown(front *grpc.Server) error {
	stopped := make(chan struct{})
	go func() {
		front.GracefulStop()
		close(stopped)
	}()
	select {
	case <-stopped:
		return nil
	case <-time.After(drainTimeout):
	}
	slog.Warn("cancelling the calls that are still under way")
	go front.Stop()
	select {
	case <-stopped:
		return nil
	case <-time.After(undoTimeout):
		return errors.New("cancelled calls did not end in time; the next start cleans up after them")
	}
}

// handle is the edge: every call passes here, and gets its status here.
func (s *Server) handle(_ any, stream grpc.ServerStream) error {
	start := time.Now()
	method, _ := grpc.MethodFromServerStream(stream)
	c := &call{method: method, stream: stream, upstream: s.containerd.Conn, filter: s.filters[method]}
	err := fault.Contain(func() error {
		if h, ok := s.handlers[method]; ok {
			return c.serveUnary(h)
		}
		if method == cri.RuntimeService_GetContainerEvents_FullMethodName {
			return s.serveEndless(c)
		}
		return c.serveStream(stream.Context())
	})()
	observe(method, fault.Code(err), time.Since(start))
	if err == nil {
		s.traffic.countSuccess(method)
	}
	if _, ok := status.FromError(err); !ok {
		return status.Error(fault.Code(err), err.Error())
	}
	return err
}

// serveEndless ends a stream that would otherwise use up the whole drain.
func (s *Server) serveEndless(c *call) error {
	ctx, cancel := context.WithCancel(c.stream.Context())
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	err := c.serveStream(ctx)
	if s.stopping.Err() != nil {
		return status.Error(codes.Unavailable, "cri-shim is stopping")
	}
	return err
}
