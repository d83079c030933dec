package checkpoint

import (
	"context"

	"github.com/cri-shim/cri-shim/checkpoint/internal/selftest"
	"github.com/cri-shim/cri-shim/runtime"
)

// SelfTest is SelfTestRunc with the runc on PATH.
func SelfTest(ctx context.Context, criu runtime.CRIU) error {
	return SelfTestRunc(ctx, criu, "runc")
}

// SelfTestRunc saves and restores a TCP server through a runc binary, in a
// container made for the purpose. It touches no pod, and leaves nothing behind.
func SelfTestRunc(ctx context.Context, criu runtime.CRIU, runcBinary string) error {
	return selftest.Run(ctx, criu, runcBinary)
}
