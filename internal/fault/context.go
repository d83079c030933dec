package fault

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
)

// InContainer names the container that an error concerns. It passes nil on.
func InContainer(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("container %q: %w", name, err)
}

// Interrupted prefers the reason that ctx ended to the error that this led to.
func Interrupted(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Invalid reports a bad request.
func Invalid(format string, args ...any) error {
	return New(codes.InvalidArgument, format, args...)
}

// IsTransient reports whether an error says only that the call, or containerd, has gone. kubelet's next try may do better.
func IsTransient(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || Code(err) == codes.Unavailable)
}
