package history

import (
	"slices"
	"time"
)

// Retire records that a checkpoint must not be used again, and reports whether that is news.
// With a failure, the next capture waits, since it may well give a checkpoint that fails in the same way.
func (h *History) Retire(template, checkpointID, failure string) (isNew bool) {
	h.change(template, func(t *templateHistory) {
		if slices.Contains(t.Retired, checkpointID) {
			return
		}
		isNew = true
		t.Retired = appendBounded(t.Retired, checkpointID, maxRetired)
		if failure != "" {
			t.fail(failure)
		}
	})
	return isNew
}

// IsRetired reports whether any template has retired the checkpoint.
func (h *History) IsRetired(checkpointID string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.templates {
		if slices.Contains(t.Retired, checkpointID) {
			return true
		}
	}
	return false
}

// CountEarlyCrash records that a clone died young. It reports whether enough have in a row to blame the checkpoint.
func (h *History) CountEarlyCrash(template, checkpointID string) (isAtFault bool) {
	h.change(template, func(t *templateHistory) {
		if !slices.Contains(t.Retired, checkpointID) {
			t.EarlyCrashes++
			isAtFault = t.EarlyCrashes >= maxEarlyCrashes
		}
	})
	return isAtFault
}

// NoteHealthyClone ends the template's back-off, and forgets its failures and crashes.
func (h *History) NoteHealthyClone(template string) {
	h.change(template, func(t *templateHistory) {
		t.Captures = 0
		t.Failures = 0
		t.EarlyCrashes = 0
		t.NotBefore = time.Time{}
	})
}
