package fault

import (
	"log/slog"
	"runtime/debug"

	"google.golang.org/grpc/codes"
)

// Contain returns fn with any panic turned into an error. Every goroutine that
// works for a call runs under it: a panic elsewhere would take the node's CRI down.
func Contain(fn func() error) func() error {
	return func() (err error) {
		defer func() {
			if p := recover(); p != nil {
				slog.Error("recovered from a panic", "panic", p, "stack", string(debug.Stack()))
				err = New(codes.Internal, "cri-shim panicked: %v; its log has the stack, please report it", p)
			}
		}()
		return fn()
	}
}
