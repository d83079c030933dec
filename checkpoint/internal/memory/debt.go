package memory

import (
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
)

// debt is the pages that an address space is still owed, sorted by where they belong now.
type debt []images.Run

// drop forgets the pages between two addresses, and returns them.
func (d *debt) drop(start, end uint64) (dropped []images.Run) {
	first, after := images.Overlapping(*d, start, end)
	var kept []images.Run
	for _, run := range (*d)[first:after] {
		kept = append(kept, run.Clip(0, start), run.Clip(end, run.End()))
		dropped = append(dropped, run.Clip(start, end))
	}
	isEmpty := func(r images.Run) bool { return r.Length == 0 }
	if kept = slices.DeleteFunc(kept, isEmpty); first == 0 && len(kept) == 0 {
		*d = (*d)[after:] // The usual case, which need not move the rest.
	} else {
		*d = slices.Replace(*d, first, after, kept...)
	}
	return slices.DeleteFunc(dropped, isEmpty)
}

// move follows an mremap.
func (d *debt) move(from, to, length uint64) {
	moved := d.drop(from, from+length)
	for i := range moved {
		moved[i].Address += to - from
	}
	d.drop(to, to+length)
	at, _ := images.Overlapping(*d, to, to+length)
	*d = slices.Insert(*d, at, moved...)
}

func (d *debt) add(run images.Run) {
	if run.Length > 0 {
		d.drop(run.Address, run.End())
		at, _ := images.Overlapping(*d, run.Address, run.End())
		*d = slices.Insert(*d, at, run)
	}
}

// at returns the run that has an address.
func (d debt) at(address uint64) (images.Run, bool) {
	if first, after := images.Overlapping(d, address, address+1); first < after {
		return d[first], true
	}
	return images.Run{}, false
}
