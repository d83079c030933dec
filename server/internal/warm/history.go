package warm

import (
	"slices"
	"sync"
	"time"
)

const (
	firstDelay = 10 * time.Second
	maxDelay   = 6 * time.Hour
	// freeCaptures may follow each other at once, as when a Secret and then an image change.
	freeCaptures = 4
	// maxEarlyDeaths in a row retire a checkpoint. One may be anyone's doing.
	maxEarlyDeaths = 2
	maxFamilies    = 4096
	maxRetired     = 16
)

// history keeps a workload that does not gain from checkpoints from being captured in a loop.
type history struct {
	mu       sync.Mutex
	families map[string]*lineage
}

// lineage is what has happened to a family since one of its clones last lived long enough.
type lineage struct {
	captures, failures, deaths int
	notBefore                  time.Time
	lastFailure                string
	capturing                  bool
	// retired are the IDs of checkpoints that a registry may still offer.
	retired []string
}

func (h *history) with(family string, fn func(*lineage)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.families[family] == nil {
		for other, l := range h.families {
			if len(h.families) >= maxFamilies && !l.capturing {
				delete(h.families, other)
			}
		}
		h.families[family] = &lineage{}
	}
	fn(h.families[family])
}

func (l *lineage) wait(steps int, now time.Time) {
	if steps > 0 {
		l.notBefore = now.Add(min(firstDelay<<min(steps-1, 20), maxDelay))
	}
}

// begin reports whether a capture may be made now. If so, end must follow.
func (l *lineage) begin(now time.Time) bool {
	if l.capturing || now.Before(l.notBefore) {
		return false
	}
	l.capturing = true
	return true
}

func (l *lineage) end(err error, now time.Time) {
	if l.capturing = false; err != nil {
		l.fail(err.Error(), now)
		return
	}
	l.captures, l.deaths, l.lastFailure = l.captures+1, 0, ""
	l.wait(l.captures-freeCaptures+1, now)
}

func (l *lineage) fail(reason string, now time.Time) {
	l.failures, l.lastFailure = l.failures+1, reason
	l.wait(l.failures, now)
}

// retire reports whether the checkpoint was not retired before.
func (l *lineage) retire(id string) bool {
	if slices.Contains(l.retired, id) {
		return false
	}
	l.retired = append(l.retired[max(0, len(l.retired)-maxRetired+1):], id)
	return true
}

func (l *lineage) thrive() { l.captures, l.failures, l.deaths, l.notBefore = 0, 0, 0, time.Time{} }
