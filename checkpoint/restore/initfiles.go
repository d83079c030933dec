package restore

import (
	"errors"

	"github.com/cri-shim/cri-shim/checkpoint/internal/initfiles"
)

// InitFilesMismatch reports whether Prepare failed because the pod's init containers wrote other files than the source's.
// If having the volume among Container.OwnVolumes would have let it succeed, that volume is named.
func InitFilesMismatch(err error) (remedyVolume string, isMismatch bool) {
	mismatch, ok := errors.AsType[*initfiles.MismatchError](err)
	if !ok || mismatch.Obstacle != "" {
		return "", ok
	}
	return mismatch.Volume, true
}
