package images

import (
	"net/netip"

	"github.com/cri-shim/cri-shim/checkpoint/internal/nethold"
)

// SummaryFile is the name of a Summary in a container's directory of a checkpoint.
const SummaryFile = "summary.json"

// Summary is all that the restore of a pod's other containers needs to know of one container's images.
type Summary struct {
	MaxPID uint32 `json:"maxPID"`
	// Segments are the SysV segments that it maps.
	Segments []uint32 `json:"segments,omitempty"`
	// Connections are the TCP connections that were saved with their state.
	Connections []nethold.Connection `json:"connections,omitempty"`
	// Bound are the addresses that its other sockets need the pod to have.
	Bound []netip.AddrPort `json:"bound,omitempty"`
}

// Summarize reads the images in dir, and leaves them as they are.
func Summarize(dir string) (Summary, error) {
	set, err := Open(dir)
	if err != nil {
		return Summary{}, err
	}
	segments, err := set.AttachedSegments()
	if err != nil {
		return Summary{}, err
	}
	summary := Summary{MaxPID: set.MaxPID(), Segments: segments}
	set.Disconnect(func(nethold.Connection) bool { return true })
	summary.Connections = set.Connections()
	set.Disconnect(func(nethold.Connection) bool { return false })
	summary.Bound = set.BoundAddresses()
	return summary, nil
}
