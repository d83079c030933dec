package memory

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/partial"
)

// Source is where a container's pages come from.
type Source struct {
	// Pages finds those that CRIU leaves out of a process, given its ID in the container.
	Pages func(pid uint32) (Pages, error)
	// WorkingSetDir is the container's in the checkpoint. If it is empty, no working set is used or learnt.
	WorkingSetDir string
	// LeftPath is set if the processes stay stopped until WriteLeftPages has been called with it.
	LeftPath string
}

// Pages are one process's.
type Pages struct {
	Runs []images.Run
	// Huge has the addresses that should be in huge pages.
	Huge []images.Run
	File *File
}

// File is a file of pages.
type File struct {
	io.ReaderAt
	Name string
	// Arriving is set, and is the ReaderAt, if the file is still being downloaded.
	Arriving *partial.Reader
}

// errNotArrived is tried again, like a copy that the kernel refuses for the moment.
const errNotArrived = unix.EAGAIN

func extentOf(run images.Run) format.Extent {
	return format.Extent{Offset: int64(run.Offset), Length: int64(run.Length)}
}

// available returns the start of a run, as far as that can be read now.
func (f *File) available(run images.Run) (images.Run, error) {
	if f.Arriving == nil {
		return run, nil
	}
	length, err := f.Arriving.Available(extentOf(run))
	return run.Clip(0, run.Address+uint64(length)&^(pageSize-1)), err
}

// atOffsets returns the parts of runs that sorted extents of their file cover. The runs are in their saved order.
func atOffsets(runs []images.Run, extents []format.Extent) (parts []images.Run) {
	for len(runs) > 0 && len(extents) > 0 {
		run, e := extentOf(runs[0]), extents[0]
		start := uint64(max(e.Offset-run.Offset, 0)) &^ (pageSize - 1)
		end := uint64(min(max(e.End()-run.Offset, 0), run.Length)) &^ (pageSize - 1)
		if start < end {
			parts = append(parts, runs[0].Clip(runs[0].Address+start, runs[0].Address+end))
		}
		if e.End() <= run.End() {
			extents = extents[1:]
		} else {
			runs = runs[1:]
		}
	}
	return parts
}
