package images

import "slices"

// savedMemory is the pages of one process, and its areas that could be lazy.
type savedMemory struct {
	areas []Run
	pages *pageMap
}

// sharedWith returns the pages that CRIU's eager restore may share between a child and its parent: those that both
// have saved, in an area with the same bounds (see check_cow_vmas in its mem.c). It shares the ones that are equal,
// but comparing them here would take as long as loading them.
func (child savedMemory) sharedWith(parent savedMemory) (shared []Run) {
	parentAreas := map[Run]bool{}
	for _, area := range parent.areas {
		parentAreas[area] = true
	}
	var previousEnd uint64
	for _, area := range child.areas {
		// Skipping areas that overlap, as only a damaged image's do, keeps the work linear.
		if !parentAreas[area] || area.Address < previousEnd {
			continue
		}
		previousEnd = area.End()
		for _, run := range within(child.pages.runs, area.Address, area.End()) {
			shared = append(shared, within(parent.pages.runs, run.Address, run.End())...)
		}
	}
	return shared
}

// union returns the addresses that either list has, as sorted ranges.
func union(a, b []Run) (joined []Run) {
	all := slices.Concat(a, b)
	slices.SortFunc(all, byAddress)
	for _, run := range all {
		last := len(joined) - 1
		if last >= 0 && run.Address <= joined[last].End() {
			joined[last].Length = max(joined[last].End(), run.End()) - joined[last].Address
		} else {
			joined = append(joined, Run{Address: run.Address, Length: run.Length})
		}
	}
	return joined
}

// within returns the parts of sorted runs that lie between two addresses.
func within(runs []Run, start, end uint64) (parts []Run) {
	first, after := Overlapping(runs, start, end)
	for _, run := range runs[first:after] {
		parts = append(parts, run.Clip(start, end))
	}
	return parts
}
