package format

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// readAheadGap is read too where it lies between two extents, since one long read beats two short ones.
	readAheadGap = 128 << 10
	// readAheadStep is within what the kernel reads for one piece of advice.
	readAheadStep = 128 << 10
	sendfileStep  = 64 << 20
)

// ReadAhead brings sorted extents of the file into the page cache, or all of it if there are none.
// It returns at once if they seem to be there. An error is left for the real read to find.
func (v Verified) ReadAhead(extents []Extent) {
	f, err := v.Open()
	if err != nil {
		return
	}
	defer f.Close()
	if len(extents) == 0 {
		if !isCached(f, v.Identity.Size/2) {
			readThrough(f)
		}
		return
	}
	if isCached(f, extents[len(extents)/2].Offset) {
		return
	}
	var advised int64
	for _, e := range extents {
		if e.Offset > advised+readAheadGap {
			advised = e.Offset
		}
		for ; advised < min(e.End(), v.Identity.Size); advised += readAheadStep {
			_ = unix.Fadvise(int(f.Fd()), advised, readAheadStep, unix.FADV_WILLNEED)
		}
	}
}

func isCached(f *os.File, offset int64) bool {
	_, err := unix.Preadv2(int(f.Fd()), [][]byte{make([]byte, 1)}, offset, unix.RWF_NOWAIT)
	return !errors.Is(err, unix.EAGAIN)
}

// readThrough copies nothing. Unlike advice, a sequential read lets the kernel use large folios.
func readThrough(f *os.File) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer null.Close()
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_SEQUENTIAL)
	for {
		if sent, _ := unix.Sendfile(int(null.Fd()), int(f.Fd()), nil, sendfileStep); sent <= 0 {
			return
		}
	}
}
