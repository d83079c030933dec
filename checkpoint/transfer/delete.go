package transfer

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Delete removes the artifact's manifest, and leaves its parts to the registry's garbage collection.
// It goes by digest, so a newer checkpoint of the same name stays. A refusal has the code PermissionDenied.
func (a *Artifact) Delete(ctx context.Context) error {
	// Otherwise oras would look for referrers to update, which a checkpoint never has.
	_ = a.repo.SetReferrersCapability(true)
	err := a.repo.Delete(ctx, a.manifest)
	if err == nil || errors.Is(err, errdef.ErrNotFound) {
		return nil
	}
	answer, ok := errors.AsType[*errcode.ErrorResponse](err)
	if ok && answer.StatusCode < http.StatusInternalServerError && answer.StatusCode != http.StatusTooManyRequests {
		return fault.New(codes.PermissionDenied, "the registry does not let this node delete checkpoint %s: it answers %d %s",
			a.ref, answer.StatusCode, http.StatusText(answer.StatusCode))
	}
	return fmt.Errorf("delete %s from the registry: %w", a.ref, err)
}
