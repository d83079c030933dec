package random

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/runtimehook"
)

// search is that of one process. The pieces of memory that it is shown overlap, so it keeps what it finds by address.
type search struct {
	pid   uint32
	areas []images.Area

	forkIDs map[uint64]bool
	markers map[uint64]runtimehook.Marker
	// wiped has each page with MADV_WIPEONFORK that is not all zeros.
	wiped map[uint64]wipedPage
	// hasOpenSSL and hasOtherOpenSSL say that it has a generator in a known layout, and one that looks alike.
	hasOpenSSL      bool
	hasOtherOpenSSL bool
}

func newSearch(pid uint32, areas []images.Area) *search {
	return &search{pid: pid, areas: areas, forkIDs: map[uint64]bool{}, markers: map[uint64]runtimehook.Marker{}, wiped: map[uint64]wipedPage{}}
}

func (s *search) visit(address uint64, data []byte) {
	s.findOpenSSL(address, data)
	s.findForkFlags(address, data)
	for i := range occurrences(data, []byte(runtimehook.MarkerBegin)) {
		marker, ok := runtimehook.ParseMarker(address+uint64(i), data[i:])
		if ok && len(s.markers) <= maxPlaces {
			s.markers[address+uint64(i)] = marker
		}
	}
}

// occurrences yields each offset of pattern in data that is a multiple of 8.
func occurrences(data, pattern []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for from := 0; from < len(data); {
			distance := bytes.Index(data[from:], pattern)
			if distance < 0 {
				return
			}
			at := from + distance
			if at%8 == 0 && !yield(at) {
				return
			}
			from = at - at%8 + 8
		}
	}
}

// firstAreaAfter returns the index of the first area that ends after address.
func (s *search) firstAreaAfter(address uint64) int {
	i, _ := slices.BinarySearchFunc(s.areas, address, func(area images.Area, address uint64) int { return cmp.Compare(area.End-1, address) })
	return i
}

func (s *search) isCode(address uint64) bool {
	i := s.firstAreaAfter(address)
	return i < len(s.areas) && s.areas[i].Start <= address && s.areas[i].IsExecutable
}

func (s *search) addPlaces(places *Places) {
	for _, address := range slices.Sorted(maps.Keys(s.forkIDs)) {
		places.ForkIDs = append(places.ForkIDs, Place{Process: s.pid, Address: address})
	}
	for _, address := range slices.Sorted(maps.Keys(s.wiped)) {
		if s.wiped[address] == holdsFlag {
			places.ForkFlags = append(places.ForkFlags, Place{Process: s.pid, Address: address})
		}
	}
	for _, address := range slices.Sorted(maps.Keys(s.markers)) {
		places.Markers = append(places.Markers, Marker{Place: Place{Process: s.pid, Address: address}, Marker: s.markers[address]})
	}
}
