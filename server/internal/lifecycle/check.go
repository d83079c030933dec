package lifecycle

import (
	"context"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

// CheckRestorePod refuses a request whose pod could not be given the after-restore that its checkpoint needs.
func CheckRestorePod(ctx context.Context, req *cri.RestorePodRequest) error {
	hooks, err := podspec.ParseHooks(req.GetConfig())
	if err != nil {
		return fault.Invalid("%w", err)
	}
	if err := hooks.CheckNetwork(req.GetConfig()); err != nil {
		return fault.New(codes.FailedPrecondition, "%w", err)
	}
	saved, err := checkpoint.Inspect(ctx, req.GetCheckpointPath())
	if err != nil {
		return nil //nolint:nilerr // The restore checks the same files, and says better what is wrong with the request.
	}
	if err := hooks.CheckSameAs(saved.Pod); err != nil {
		return fault.New(codes.FailedPrecondition, "%w", err)
	}
	return nil
}
