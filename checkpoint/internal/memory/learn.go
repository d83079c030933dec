package memory

import (
	"fmt"
	"os"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/workingset"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

const (
	// learningTime is kubelet's default period for a probe, so it takes in the probe that makes the clone ready.
	learningTime = 10 * time.Second
	// minLearningBytes of memory are loaded so soon that their order does not matter.
	minLearningBytes = 32 << 20
)

// learner records which pages a checkpoint's first clone touches. A page that has been loaded shows nothing,
// so nothing is loaded in the background meanwhile. Its methods do nothing on nil.
type learner struct {
	// dir is locked, so that the other clones of a burst load at full speed. It stays valid if the checkpoint is moved.
	dir                 *os.File
	set                 workingset.Set
	extents             int
	touched, totalBytes uint64
}

// newLearner returns nil if another clone is learning.
func newLearner(dir string) *learner {
	lock, err := statefile.TryLock(dir)
	if err != nil {
		return nil
	}
	return &learner{dir: lock, set: workingset.Set{}}
}

func (l *learner) noteProcess(runs []images.Run) {
	if l == nil {
		return
	}
	for _, run := range runs {
		l.totalBytes += run.Length
	}
}

func (l *learner) noteFault(file *File, run images.Run) {
	if l == nil {
		return
	}
	l.set[file.Name] = append(l.set[file.Name], extentOf(run))
	l.extents++
	l.touched += run.Length
}

// hasEnough ends the learning for a clone that uses most of its memory, which is better served in bulk.
func (l *learner) hasEnough() bool {
	return l.extents >= workingset.MaxExtents || l.touched > l.totalBytes/2
}

// endLearningIfDue is called once CRIU has finished.
func (s *server) endLearningIfDue() {
	l := s.learner
	if l == nil {
		return
	}
	switch {
	case l.totalBytes < minLearningBytes, s.dir.isAwaited():
		// What has been seen so far says too little.
	case time.Since(s.restored) > learningTime, l.hasEnough(), len(s.pausedSpaces()) > 0:
		_ = workingset.Write(fmt.Sprintf("/proc/self/fd/%d", l.dir.Fd()), l.set) // Without it, the next clone learns.
	default:
		return
	}
	_ = l.dir.Close()
	s.learner = nil
}
