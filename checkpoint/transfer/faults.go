package transfer

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/fault"
)

const (
	maxUrgentRequests = 8
	// maxReadAhead is in pieces.
	maxReadAhead = 16
)

// faults fetches what clones are waiting for, ahead of the rest.
type faults struct {
	download *download
	// fail ends the download.
	fail context.CancelCauseFunc
	// packs has the working set first, whose pieces are all of use.
	packs   []*wantedPieces
	slots   chan struct{}
	running sync.WaitGroup

	mu sync.Mutex
}

// wantedPieces finds the pieces of one pack by their places, and knows which have been asked for.
type wantedPieces struct {
	pack *pack
	// byPath has sorted places, which do not overlap.
	byPath   map[string][]placeOfPiece
	isWanted []bool
	// next and readAhead follow a clone that reads straight through its memory.
	next, readAhead int
}

type placeOfPiece struct {
	format.Extent
	piece int
}

func newFaults(d *download, fail context.CancelCauseFunc) *faults {
	f := &faults{download: d, fail: fail, slots: make(chan struct{}, maxUrgentRequests)}
	for _, p := range []*pack{d.workingSet, d.whole} {
		if p != nil {
			f.packs = append(f.packs, newWantedPieces(p, d.manifest.Files))
		}
	}
	return f
}

func newWantedPieces(p *pack, files []format.File) *wantedPieces {
	w := &wantedPieces{pack: p, byPath: map[string][]placeOfPiece{}, isWanted: make([]bool, len(p.index.Pieces))}
	for number := p.index.FirstOfPages; number < len(p.index.Pieces); number++ {
		for _, to := range p.index.Pieces[number].Places {
			path := files[to.File].Path
			w.byPath[path] = append(w.byPath[path], placeOfPiece{Extent: to.Extent, piece: number})
		}
	}
	for _, places := range w.byPath {
		slices.SortFunc(places, func(a, b placeOfPiece) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return w
}

// find returns the pieces that have some of an extent, and whether they have all of it.
func (w *wantedPieces) find(path string, e format.Extent) (pieces []int, isWhole bool) {
	places := w.byPath[path]
	missing := e.Length
	for _, p := range places[sort.Search(len(places), func(i int) bool { return places[i].End() > e.Offset }):] {
		if p.Offset >= e.End() {
			break
		}
		pieces = append(pieces, p.piece)
		missing -= min(p.End(), e.End()) - max(p.Offset, e.Offset)
	}
	slices.Sort(pieces)
	return slices.Compact(pieces), missing == 0
}

// take returns requests for those of the pieces that nobody has asked for yet.
func (w *wantedPieces) take(pieces []int) (requests []request) {
	pieces = slices.DeleteFunc(pieces, func(number int) bool { return w.isWanted[number] || w.pack.isWritten[number].Load() })
	if len(pieces) == 0 {
		return nil
	}
	if pieces[0] == w.next {
		w.readAhead = min(2*w.readAhead+1, maxReadAhead)
	} else {
		w.readAhead = 0
	}
	last := pieces[len(pieces)-1]
	for ahead := last + 1; ahead <= last+w.readAhead && ahead < len(w.isWanted) && !w.isWanted[ahead]; ahead++ {
		pieces = append(pieces, ahead)
	}
	w.next = pieces[len(pieces)-1] + 1

	first := pieces[0]
	for i, number := range pieces {
		w.isWanted[number] = true
		if i+1 < len(pieces) && pieces[i+1] == number+1 {
			continue
		}
		requests = append(requests, w.pack.split(first, number+1, shortRequestBytes)...)
		first = pieces[min(i+1, len(pieces)-1)]
	}
	return requests
}

// want does not wait for a piece that the background has yet to reach in its request, but asks for it again.
func (f *faults) want(ctx context.Context, path string, e format.Extent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.packs {
		pieces, isWhole := w.find(path, e)
		if !isWhole || w.pack.isBroken.Load() {
			continue
		}
		for _, r := range w.take(pieces) {
			f.begin(ctx, r)
		}
		return
	}
}

func (f *faults) begin(ctx context.Context, r request) {
	r.isUrgent = true
	f.download.urgent.Add(1)
	f.running.Go(func() {
		defer f.download.urgent.Add(-1)
		f.slots <- struct{}{}
		defer func() { <-f.slots }()
		err := fault.Contain(func() error { return f.download.fetch(ctx, r) })()
		// If the working set fails, the clone asks again and is served from the whole.
		if err != nil && r.pack == f.download.whole {
			f.fail(err)
		}
	})
}
