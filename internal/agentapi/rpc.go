package agentapi

import (
	"context"
	"encoding/json"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	serviceName = "crishim.agent.v1.Daemon"
	// ServicePath begins the path of each method and stream.
	ServicePath = "/" + serviceName + "/"

	maxMessageBytes = 16 << 20
)

// Method is the name of a call, with the types of its messages.
type Method[Request, Reply any] string

// Stream is the name of one on which the daemon sends items, and the agent replies to each.
// The daemon keeps an item until it has the reply, and begins each stream with all that it keeps.
// So a stream that breaks loses nothing, and the agent may get an item twice.
type Stream[Item, Reply any] string

// jsonCodec lets the messages be plain Go types, which the daemon also keeps on disk.
type jsonCodec struct{}

func (jsonCodec) Name() string                       { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// NewServer takes what Handle and Serve return.
func NewServer(methods []grpc.MethodDesc, streams []grpc.StreamDesc) *grpc.Server {
	server := grpc.NewServer(grpc.ForceServerCodec(jsonCodec{}), grpc.MaxRecvMsgSize(maxMessageBytes))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: serviceName, Methods: methods, Streams: streams}, nil)
	return server
}

// Handle is the daemon's side of a method. A panic fails only the call.
func (m Method[Request, Reply]) Handle(handle func(context.Context, Request) (Reply, error)) grpc.MethodDesc {
	handler := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (reply any, err error) {
		var request Request
		if err := decode(&request); err != nil {
			return nil, err
		}
		err = fault.Contain(func() (err error) {
			reply, err = handle(ctx, request)
			return err
		})()
		return reply, err
	}
	return grpc.MethodDesc{MethodName: string(m), Handler: handler}
}

// Serve is the daemon's side of a stream. feed sends items until its context ends, and receive gets the replies.
func (s Stream[Item, Reply]) Serve(feed func(ctx context.Context, send func(Item) error) error, receive func(Reply)) grpc.StreamDesc {
	handler := func(_ any, stream grpc.ServerStream) error {
		group, ctx := errgroup.WithContext(stream.Context())
		group.Go(fault.Contain(func() error {
			for {
				var reply Reply
				if err := stream.RecvMsg(&reply); err != nil {
					return err
				}
				receive(reply)
			}
		}))
		// The receiver ends with the stream, so it is not waited for.
		return fault.Contain(func() error { return feed(ctx, func(item Item) error { return stream.SendMsg(item) }) })()
	}
	return grpc.StreamDesc{StreamName: string(s), Handler: handler, ClientStreams: true, ServerStreams: true}
}
