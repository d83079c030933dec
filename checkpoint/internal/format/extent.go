package format

import (
	"cmp"
	"slices"
)

// Extent is a range of a file.
type Extent struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// End is the first offset after it.
func (e Extent) End() int64 { return e.Offset + e.Length }

// Merge sorts extents in place, and joins those that touch.
func Merge(extents []Extent) (merged []Extent) {
	slices.SortFunc(extents, func(a, b Extent) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, e := range extents {
		last := len(merged) - 1
		if last >= 0 && e.Offset <= merged[last].End() {
			merged[last].Length = max(merged[last].End(), e.End()) - merged[last].Offset
		} else {
			merged = append(merged, e)
		}
	}
	return merged
}

// Complement returns the rest of a file of the given size.
func Complement(extents []Extent, size int64) (rest []Extent) {
	var offset int64
	for _, e := range append(Merge(extents), Extent{Offset: size}) {
		if end := min(e.Offset, size); end > offset {
			rest = append(rest, Extent{Offset: offset, Length: end - offset})
		}
		offset = max(offset, e.End())
	}
	return rest
}
