package hostnet

import (
	"errors"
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
	if err := checkIDMap(userns.GetUids()); err != nil {
		return fault.New(codes.InvalidArgument, "the pod's user ID map %w", err)
	}
	if err := checkIDMap(userns.GetGids()); err != nil {
		return fault.New(codes.InvalidArgument, "the pod's group ID map %w", err)
	}
	return nil
}

func checkIDMap(ranges []*cri.IDMapping) error {
	if len(ranges) > maxRanges {
		return fmt.Errorf("has more than %d ranges", maxRanges)
	}
	for i, r := range ranges {
		switch {
		case r.GetLength() == 0:
			return errors.New("has an empty range")
		case r.GetHostId() == 0:
			return errors.New("includes the node's root, and so protects nothing")
		case uint64(max(r.GetHostId(), r.GetContainerId()))+uint64(r.GetLength()) > math.MaxUint32:
			return errors.New("runs past the last ID")
		case slices.ContainsFunc(ranges[:i], func(other *cri.IDMapping) bool { return overlap(r, other) }):
			return errors.New("has overlapping ranges")
		}
	}
	if !slices.ContainsFunc(ranges, func(r *cri.IDMapping) bool { return r.GetContainerId() == 0 }) {
		return errors.New("must include ID 0 of the pod")
	}
	return nil
}

func overlap(a, b *cri.IDMapping) bool {
	intersect := func(x, y uint32) bool { return x < y+b.GetLength() && y < x+a.GetLength() }
	return intersect(a.GetHostId(), b.GetHostId()) || intersect(a.GetContainerId(), b.GetContainerId())
}
