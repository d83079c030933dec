package checkpoint

import (
	"context"

	"github.com/cri-shim/cri-shim/checkpoint/internal/wrapper"
	"github.com/cri-shim/cri-shim/runtime"
)

// Wrap carries out one runc command for a pod on a twin handler. For a container
// that is to be restored, create restores it stopped and start continues it.
// Everything else goes to runc, which then replaces this process.
func Wrap(ctx context.Context, call *runtime.Call) error { return wrapper.Run(ctx, call) }
