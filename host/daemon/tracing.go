package daemon

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
)

// tracing puts cri-shim's spans between kubelet's and containerd's. Without it
// the trace headers still pass, like all metadata.
type tracing struct {
	serve []grpc.ServerOption
	dial  []grpc.DialOption
	stop  func()
}

func startTracing(ctx context.Context, endpoint, version string) (tracing, error) {
	if endpoint == "" {
		return tracing{stop: func() {}}, nil
	}
	exporter, err := otlptracegrpc.New(ctx, otlptracegrpc.WithEndpoint(endpoint), otlptracegrpc.WithInsecure())
	if err != nil {
		return tracing{}, fmt.Errorf("set up tracing: %w", err)
	}
	provider := trace.NewTracerProvider(
		trace.WithBatcher(exporter),
		// The caller decides what is sampled.
		trace.WithSampler(trace.ParentBased(trace.NeverSample())),
		trace.WithResource(resource.NewSchemaless(attribute.String("service.name", "cri-shim"), attribute.String("service.version", version))),
	)
	options := []otelgrpc.Option{otelgrpc.WithTracerProvider(provider), otelgrpc.WithPropagators(propagation.TraceContext{})}
	return tracing{
		serve: []grpc.ServerOption{grpc.StatsHandler(otelgrpc.NewServerHandler(options...))},
		dial:  []grpc.DialOption{grpc.WithStatsHandler(otelgrpc.NewClientHandler(options...))},
		stop: func() {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			_ = provider.Shutdown(ctx) // A collector that is away must not delay a restart.
		},
	}, nil
}
