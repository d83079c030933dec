package server

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

var rawFrames = grpc.ForceCodecV2(frameCodec{})

// handler turns the request of a unary call into its reply.
type handler func(context.Context, *call) (*frame, error)

// filter changes a reply, or returns it as it is.
type filter func(*frame) (*frame, error)

// message is a pointer to a generated struct.
type message[T any] interface {
	*T
	proto.Message
}

// call is one call from a client.
type call struct {
	method   string
	stream   grpc.ServerStream
	upstream *grpc.ClientConn
	filter   filter
	// request is that of a unary call, until it is forwarded.
	request *frame
}

// withRequest makes a handler of a function that needs the request decoded.
func withRequest[T any, Request message[T]](fn func(context.Context, *call, Request) (*frame, error)) handler {
	return func(ctx context.Context, c *call) (*frame, error) {
		request := Request(new(T))
		if err := c.request.decode(request); err != nil {
			return nil, err
		}
		return fn(ctx, c, request)
	}
}

// withTarget makes a handler of a function that needs only the pod or container that the request acts on.
// Every such request has the ID as its first field, so one type decodes them all.
func withTarget(fn func(ctx context.Context, c *call, id string) (*frame, error)) handler {
	return withRequest(func(ctx context.Context, c *call, req *cri.RemoveContainerRequest) (*frame, error) {
		return fn(ctx, c, req.GetContainerId())
	})
}

// answer makes a handler of a function that does not forward.
func answer[T any, Request message[T], Reply proto.Message](fn func(context.Context, Request) (Reply, error)) handler {
	return withRequest(func(ctx context.Context, _ *call, request Request) (*frame, error) {
		reply, err := fn(ctx, request)
		if err != nil {
			return nil, err
		}
		return encode(reply)
	})
}

// outgoing passes the caller's metadata on. gRPC itself drops what belongs to the connection.
func outgoing(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	delete(md, "grpc-accept-encoding")
	return metadata.NewOutgoingContext(ctx, md)
}

func (c *call) serveUnary(h handler) error {
	c.request = new(frame)
	if err := c.stream.RecvMsg(c.request); err != nil {
		return err
	}
	defer func() { c.request.free() }()
	reply, err := h(c.stream.Context(), c)
	if err != nil {
		return err
	}
	return c.send(reply)
}

// forward sends the request to containerd and returns its reply.
func (c *call) forward(ctx context.Context) (*frame, error) {
	var header, trailer metadata.MD
	reply := new(frame)
	err := c.upstream.Invoke(outgoing(ctx), c.method, c.request, reply, rawFrames, grpc.Header(&header), grpc.Trailer(&trailer))
	c.setMetadata(header, trailer)
	return reply, err
}

func (c *call) setMetadata(header, trailer metadata.MD) {
	_ = c.stream.SetHeader(header) // It fails only if the caller has gone.
	c.stream.SetTrailer(trailer)
}

func (c *call) send(reply *frame) (err error) {
	if c.filter != nil {
		reply, err = c.filter(reply)
		if err != nil {
			return err
		}
	}
	return c.stream.SendMsg(reply)
}

// serveStream forwards a call of any shape, in both directions at once.
func (c *call) serveStream(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	up, err := c.upstream.NewStream(outgoing(ctx), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, c.method, rawFrames)
	if err != nil {
		return err
	}
	go func() {
		copyRequests := fault.Contain(func() error { return c.copyRequests(up) })
		if err := copyRequests(); err != nil {
			cancel()
		}
	}()
	header, err := up.Header()
	if err == nil && header != nil {
		if err := c.stream.SendHeader(header); err != nil {
			return err
		}
	}
	return c.copyReplies(up)
}

func (c *call) copyRequests(up grpc.ClientStream) error {
	for {
		request := new(frame)
		err := c.stream.RecvMsg(request)
		if errors.Is(err, io.EOF) {
			return up.CloseSend()
		}
		if err != nil {
			return err
		}
		if err := up.SendMsg(request); err != nil {
			return nil //nolint:nilerr // The call has ended, and copyReplies learns how.
		}
	}
}

func (c *call) copyReplies(up grpc.ClientStream) error {
	for {
		reply := new(frame)
		if err := up.RecvMsg(reply); err != nil {
			c.stream.SetTrailer(up.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := c.send(reply); err != nil {
			return err
		}
	}
}
