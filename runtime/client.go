// Package runtime holds what cri-shim knows about containerd and runc: a client,
// the twin handlers whose OCI runtime is cri-shim, and the commands run on runc.
package runtime

import (
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// windowSize is fixed because gRPC otherwise sizes it with pings, which add a
// round trip's work to every call and gain nothing on a local socket.
const windowSize = 16 << 20

// Client talks to a CRI socket.
type Client struct {
	cri.RuntimeServiceClient
	// Conn carries the calls that have no method here.
	Conn *grpc.ClientConn

	runcProbes *probeCache[runcFeatures]
}

// SocketPath returns the path in an endpoint, which is a path or a unix:// URL.
func SocketPath(endpoint string) (string, error) {
	path := strings.TrimPrefix(endpoint, "unix://")
	if path == "" || strings.Contains(path, "://") {
		return "", fmt.Errorf("endpoint %q is neither a socket path nor a unix:// URL", endpoint)
	}
	return filepath.Abs(path)
}

// SameSocket reports whether an endpoint names the socket, also through a link such as /var/run.
func SameSocket(endpoint, socket string) bool {
	path, _ := SocketPath(endpoint)
	a, errA := os.Stat(path)
	b, errB := os.Stat(socket)
	return path == socket || errA == nil && errB == nil && os.SameFile(a, b)
}

// Dial returns a client for endpoint, whether or not anything listens there yet.
// Calls fail with Unavailable while nothing does.
func Dial(endpoint string, options ...grpc.DialOption) (*Client, error) {
	path, err := SocketPath(endpoint)
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///localhost", append(slices.Clone(options),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(windowSize),
		grpc.WithStaticConnWindowSize(windowSize),
		// containerd's own limit bounds its replies.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithUnaryInterceptor(plainErrors),
	)...)
	if err != nil {
		return nil, err
	}
	return &Client{
		RuntimeServiceClient: cri.NewRuntimeServiceClient(conn),
		Conn:                 conn,
		runcProbes:           &probeCache[runcFeatures]{},
	}, nil
}

// Close drops the connection.
func (c *Client) Close() error { return c.Conn.Close() }

// EmptyPod stops a pod and removes its containers, ahead of RemovePodSandbox.
// Left to do that itself, containerd takes NRI's read lock twice, and if a plugin
// connects in between, every call that changes a container hangs for good.
func (c *Client) EmptyPod(ctx context.Context, prefix string) error {
	pod, err := c.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: prefix})
	if err != nil {
		return err
	}
	id := pod.GetStatus().GetId()
	list, err := c.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: id}})
	if err != nil || len(list.GetContainers()) == 0 {
		return err
	}
	if _, err := c.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: id}); err != nil {
		return err
	}
	for _, ctr := range list.GetContainers() {
		if ctr.GetPodSandboxId() != id {
			continue
		}
		if _, err := c.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: ctr.GetId()}); err != nil {
			return err
		}
	}
	return nil
}

func plainErrors(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return fault.Plain(invoke(ctx, method, req, reply, cc, opts...))
}
