package memory

import (
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

// pendingPages are those that an address space has not yet received, sorted by their present addresses.
type pendingPages []images.Run

// drop forgets the pages between two addresses, and returns them.
func (p *pendingPages) drop(start, end uint64) (dropped []images.Run) {
	first, after := images.Overlapping(*p, start, end)
	var kept []images.Run
	for _, run := range (*p)[first:after] {
		kept = append(kept, run.Clip(0, start), run.Clip(end, run.End()))
		dropped = append(dropped, run.Clip(start, end))
	}
	isEmpty := func(r images.Run) bool { return r.Length == 0 }
	kept = slices.DeleteFunc(kept, isEmpty)
	if first == 0 && len(kept) == 0 {
		*p = (*p)[after:] // The usual case, which need not move the rest.
	} else {
		*p = slices.Replace(*p, first, after, kept...)
	}
	return slices.DeleteFunc(dropped, isEmpty)
}

// move follows an mremap.
func (p *pendingPages) move(from, to, length uint64) {
	moved := p.drop(from, from+length)
	for i := range moved {
		moved[i].Address += to - from
	}
	p.drop(to, to+length)
	at, _ := images.Overlapping(*p, to, to+length)
	*p = slices.Insert(*p, at, moved...)
}

func (p *pendingPages) add(run images.Run) {
	if run.Length > 0 {
		p.drop(run.Address, run.End())
		at, _ := images.Overlapping(*p, run.Address, run.End())
		*p = slices.Insert(*p, at, run)
	}
}

// at returns the run that has an address.
func (p pendingPages) at(address uint64) (images.Run, bool) {
	first, after := images.Overlapping(p, address, address+1)
	if first < after {
		return p[first], true
	}
	return images.Run{}, false
}

// within returns the pages in an area.
func (p pendingPages) within(area images.Run) (runs []images.Run) {
	first, after := images.Overlapping(p, area.Address, area.End())
	for _, run := range p[first:after] {
		runs = append(runs, run.Clip(area.Address, area.End()))
	}
	return runs
}

// firstFrom returns the first pending address that is not below the given one, or else the given one.
func (p pendingPages) firstFrom(address uint64) uint64 {
	first, _ := images.Overlapping(p, address, address)
	if first == len(p) {
		return address
	}
	return max(address, p[first].Address)
}
