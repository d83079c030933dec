package ready

import (
	"context"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

const (
	maxReplyBytes = 4 << 10
	bufferBytes   = 1 << 10
)

// checkHealth asks the standard health service without TLS, as kubelet does. It fails if there is no answer.
func checkHealth(ctx context.Context, conn net.Conn, path string) (Result, error) {
	dial := dialOnce(conn)
	client, err := grpc.NewClient("passthrough:///"+conn.RemoteAddr().String(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return dial() }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUserAgent(userAgent),
		grpc.WithMaxHeaderListSize(maxHeaderBytes),
		grpc.WithReadBufferSize(bufferBytes),
		grpc.WithWriteBufferSize(bufferBytes),
	)
	if err != nil {
		return Result{}, err
	}
	defer client.Close()

	service := strings.TrimPrefix(path, "/")
	var server peer.Peer
	resp, err := health.NewHealthClient(client).Check(ctx, &health.HealthCheckRequest{Service: service}, grpc.MaxCallRecvMsgSize(maxReplyBytes), grpc.Peer(&server))
	switch code := status.Code(err); {
	case err == nil:
		return Result{Ready: resp.GetStatus() == health.HealthCheckResponse_SERVING, Detail: "the answer is " + resp.GetStatus().String()}, nil
	case server.Addr == nil, code == codes.DeadlineExceeded, code == codes.Canceled:
		return Result{}, err
	case code == codes.Unimplemented:
		return Result{Detail: "the server has no gRPC health service; register grpc.health.v1.Health, or use a tcp signal", LooksLikeMistake: true}, nil
	case code == codes.NotFound:
		return Result{Detail: fmt.Sprintf("the health service does not know the service %.200q", service), LooksLikeMistake: true}, nil
	default:
		// A server that is still starting gives Unavailable.
		return Result{Detail: "the health check fails with " + code.String(), LooksLikeMistake: code != codes.Unavailable}, nil
	}
}
