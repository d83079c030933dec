package agentapi

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// callTimeout bounds a call of a Method.
const callTimeout = time.Minute

// redial is quick, since a move gives the agent only seconds to answer a daemon that has just restarted.
var redial = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
	MinConnectTimeout: 20 * time.Second,
}

// Client calls the daemon.
type Client struct {
	conn *grpc.ClientConn
	// Transport is for MetricsPath. It reaches the daemon, whatever the host in a request's URL.
	Transport http.RoundTripper
}

// Dial returns a client for the socket, whether or not the daemon listens there yet.
func Dial(socket string) (*Client, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	conn, err := grpc.NewClient("passthrough:///cri-shim",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(redial),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(jsonCodec{}), grpc.MaxCallRecvMsgSize(maxMessageBytes)))
	transport := &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }}
	return &Client{conn: conn, Transport: transport}, err
}

// Close ends the streams too.
func (c *Client) Close() error { return c.conn.Close() }

// Call sends a request, and returns the daemon's reply.
func (m Method[Request, Reply]) Call(ctx context.Context, c *Client, request Request) (reply Reply, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.conn.Invoke(ctx, ServicePath+string(m), request, &reply); err != nil {
		return reply, fmt.Errorf("call cri-shim: %w", fault.Plain(err))
	}
	return reply, nil
}

// Follow passes each item to handle, in order, until the stream breaks or handle fails. It never returns nil.
// reply may be called later, and from any goroutine.
func (s Stream[Item, Reply]) Follow(ctx context.Context, c *Client, handle func(item Item, reply func(Reply)) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, ServicePath+string(s))
	if err != nil {
		return fmt.Errorf("call cri-shim: %w", fault.Plain(err))
	}
	var sending sync.Mutex
	reply := func(reply Reply) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.SendMsg(reply) // The stream has broken, so the next one has the item again.
	}
	for {
		var item Item
		if err := stream.RecvMsg(&item); err != nil {
			return fmt.Errorf("listen to cri-shim: %w", fault.Plain(err))
		}
		if err := handle(item, reply); err != nil {
			return err
		}
	}
}
