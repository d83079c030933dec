package images

import (
	"fmt"
	"math"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"
	"golang.org/x/sys/unix"
)

// HugePagePolicy is a node's, for transparent huge pages.
type HugePagePolicy struct {
	// Bytes is zero if it has none.
	Bytes uint64
	// IsDefault says that an area gets them without asking.
	IsDefault bool
}

// HugeRanges returns the addresses at which a process's runs fill whole huge pages, in areas that may have those.
func HugeRanges(dir string, pid uint32, runs []Run, policy HugePagePolicy) (ranges []Run, _ error) {
	spaces, err := read[mm.MmEntry](dir, fmt.Sprintf("mm-%d.img", pid), "MM")
	if err != nil || len(spaces) == 0 || policy.Bytes == 0 || spaces[0].GetThpDisabled() {
		return nil, err
	}
	saved := union(runs, nil)
	for _, area := range spaces[0].GetVmas() {
		isAdvised := area.GetMadv()&(1<<unix.MADV_HUGEPAGE) != 0
		isForbidden := area.GetMadv()&(1<<unix.MADV_NOHUGEPAGE) != 0
		if !isAdvised && !policy.IsDefault || isForbidden || area.GetProt()&unix.PROT_WRITE == 0 {
			continue
		}
		for _, run := range within(saved, area.GetStart(), area.GetEnd()) {
			start := (run.Address + policy.Bytes - 1) / policy.Bytes * policy.Bytes
			end := run.End() / policy.Bytes * policy.Bytes
			if start < end {
				ranges = append(ranges, Run{Address: start, Length: end - start})
			}
		}
	}
	return union(ranges, nil), nil
}

// Without returns the parts of sorted runs that lie outside sorted ranges.
func Without(runs, ranges []Run) (rest []Run) {
	var start uint64
	for _, r := range ranges {
		rest = append(rest, within(runs, start, r.Address)...)
		start = r.End()
	}
	return append(rest, within(runs, start, math.MaxUint64)...)
}
