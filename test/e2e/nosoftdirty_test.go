//go:build e2e && nosoftdirty

package e2e

import (
	"testing"

	"google.golang.org/grpc/codes"
)

func TestPreCopyIsRefusedWithoutDirtyTracking(t *testing.T) {
	t.Parallel()
	p := idlePod(t).run()
	p.options = map[string]string{"pre-copy": "true"}
	p.refusesCheckpoint(codes.FailedPrecondition, "CONFIG_MEM_SOFT_DIRTY", "leave the option out")
	p.options = nil
	p.roundTrip().requireRunning()
}
