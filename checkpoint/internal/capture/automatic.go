package capture

import (
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// checkStateless refuses a process that has a file open on a writable volume
// which outlives the pod. Its clones would take another's data, or newer data, for what they remember.
func (c *sourceContainer) checkStateless(set *images.Set) error {
	files, _, err := set.Files()
	for _, f := range files {
		m, _ := c.mounts.Locate(f.GetName())
		if _, scratch := c.owner.Scratch(m); mounts.IsBind(m) && !scratch && !mounts.IsRenewed(m) && !slices.Contains(m.Options, "ro") {
			return fault.New(codes.FailedPrecondition, "it has %q open on a writable volume that is not saved, which clones could corrupt; mount it read-only, or open it later", f.GetName())
		}
	}
	return err
}
