package hostnet

import (
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// maxRanges is the kernel's limit.
const maxRanges = 340

func checkIDMaps(userns *cri.UserNamespace) error {
	if why := badMap(userns.GetUids()); why != "" {
		return fault.New(codes.InvalidArgument, "the pod's user ID map %s", why)
	}
	if why := badMap(userns.GetGids()); why != "" {
		return fault.New(codes.InvalidArgument, "the pod's group ID map %s", why)
	}
	return nil
}

func badMap(ranges []*cri.IDMapping) string {
	if len(ranges) > maxRanges {
		return fmt.Sprintf("has more than %d ranges", maxRanges)
	}
	for i, r := range ranges {
		switch {
		case r.GetLength() == 0:
			return "has an empty range"
		case r.GetHostId() == 0:
			return "includes the node's root, and so protects nothing"
		case uint64(max(r.GetHostId(), r.GetContainerId()))+uint64(r.GetLength()) > math.MaxUint32:
			return "runs past the last ID"
		case slices.ContainsFunc(ranges[:i], func(other *cri.IDMapping) bool { return overlap(r, other) }):
			return "has overlapping ranges"
		}
	}
	if !slices.ContainsFunc(ranges, func(r *cri.IDMapping) bool { return r.GetContainerId() == 0 }) {
		return "must include ID 0 of the pod"
	}
	return ""
}

func overlap(a, b *cri.IDMapping) bool {
	meet := func(x, y uint32) bool { return x < y+b.GetLength() && y < x+a.GetLength() }
	return meet(a.GetHostId(), b.GetHostId()) || meet(a.GetContainerId(), b.GetContainerId())
}
