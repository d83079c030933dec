// Package fault gives an error a gRPC code that survives wrapping with %w,
// without the "rpc error: code = …" prefix that status errors put in the text.
package fault

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type codedError struct {
	status *status.Status
	cause  error
}

func (e *codedError) Error() string              { return e.status.Message() }
func (e *codedError) GRPCStatus() *status.Status { return e.status }
func (e *codedError) Unwrap() error              { return e.cause }

// New formats an error as fmt.Errorf does and gives it a code.
func New(code codes.Code, format string, args ...any) error {
	cause := fmt.Errorf(format, args...)
	return &codedError{status: status.New(code, cause.Error()), cause: cause}
}

// Plain drops the prefix from a status error and keeps its code and details.
func Plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return &codedError{status: s}
	}
	return err
}

// Code returns the code that a caller should see for err.
func Code(err error) codes.Code {
	if s, ok := status.FromError(err); ok {
		return s.Code()
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return codes.ResourceExhausted
	}
	return codes.Internal
}
