package warm

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

const (
	firstBackoff = 10 * time.Second
	maxBackoff   = 6 * time.Hour
	// freeCaptures may follow each other at once, as when a Secret and then an image change.
	freeCaptures = 4
	// maxEarlyCrashes in a row retire a checkpoint. One may be anyone's doing.
	maxEarlyCrashes = 2

	maxTemplates      = 4096
	maxRetired        = 16
	maxLateContainers = 16
)

var templateFile = statefile.Format[templateHistory]{Version: 1}

// templateHistory keeps a workload that does not gain from checkpoints from being captured in a loop.
// Its counts run from the last time that a clone was healthy.
type templateHistory struct {
	Changed      time.Time `json:"changed"`
	Captures     int       `json:"captures,omitempty"`
	Failures     int       `json:"failures,omitempty"`
	EarlyCrashes int       `json:"earlyCrashes,omitempty"`
	// NotBefore is the end of the back-off.
	NotBefore   time.Time `json:"notBefore,omitzero"`
	LastFailure string    `json:"lastFailure,omitempty"`
	// Retired are the IDs of checkpoints that a registry may still offer.
	Retired []string `json:"retired,omitempty"`
	// LateContainers started in the last captured pod after its capture.
	LateContainers []string `json:"lateContainers,omitempty"`

	PerPod perPodTracker `json:"perPod,omitzero"`

	capturing bool
}

// whyMissing continues the message that there is no checkpoint.
func (t *templateHistory) whyMissing() string {
	switch {
	case t.PerPod.Notice != "":
		return "; " + t.PerPod.Notice
	case t.LastFailure != "":
		return "; the last one failed: " + t.LastFailure
	}
	return ""
}

func (t *templateHistory) backOff(steps int, now time.Time) {
	if steps > 0 {
		t.NotBefore = now.Add(min(firstBackoff<<min(steps-1, 20), maxBackoff))
	}
}

// beginCapture reports whether a capture may be made now. If so, endCapture must follow.
func (t *templateHistory) beginCapture(now time.Time) bool {
	if t.capturing || now.Before(t.NotBefore) {
		return false
	}
	t.capturing = true
	return true
}

// endCapture takes nil for a success.
func (t *templateHistory) endCapture(failure *podstate.Reason, now time.Time) {
	t.capturing = false
	if failure != nil {
		t.fail(failure.Message, now)
		return
	}
	t.Captures++
	t.EarlyCrashes = 0
	t.LastFailure = ""
	t.LateContainers = nil
	t.backOff(t.Captures-freeCaptures+1, now)
}

func (t *templateHistory) fail(why string, now time.Time) {
	t.Failures++
	t.LastFailure = why
	t.backOff(t.Failures, now)
}

// retire reports whether the checkpoint was not retired before.
func (t *templateHistory) retire(id string) bool {
	if slices.Contains(t.Retired, id) {
		return false
	}
	t.Retired = appendBounded(t.Retired, id, maxRetired)
	return true
}

func (t *templateHistory) noteLateContainer(name string) {
	t.LateContainers = appendBounded(t.LateContainers, name, maxLateContainers)
}

// appendBounded drops the oldest, and leaves the old slice as it is.
func appendBounded(list []string, item string, maxItems int) []string {
	return slices.Concat(list[max(0, len(list)-maxItems+1):], []string{item})
}

func (t *templateHistory) resetBackoff() {
	t.Captures = 0
	t.Failures = 0
	t.EarlyCrashes = 0
	t.NotBefore = time.Time{}
}

// history has each template's, by templateKey, with a file for each.
type history struct {
	dir string

	mu        sync.Mutex
	templates map[string]*templateHistory
}

func loadHistory(dir string) *history {
	h := &history{dir: dir, templates: map[string]*templateHistory{}}
	entries, _ := os.ReadDir(dir) // There is none before the first capture.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		template, isRecord := strings.CutSuffix(entry.Name(), ".json")
		loaded, err := templateFile.Read(path)
		if err != nil || !isRecord {
			_ = os.Remove(path) // A power cut can leave one unfinished.
			continue
		}
		h.templates[template] = &loaded
	}
	return h
}

func (h *history) path(template string) string { return filepath.Join(h.dir, template+".json") }

func (h *history) get(template string) templateHistory {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.templates[template]; t != nil {
		return *t
	}
	return templateHistory{}
}

// allRetired returns the IDs of every template's retired checkpoints.
func (h *history) allRetired() (ids []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.templates {
		ids = append(ids, t.Retired...)
	}
	return ids
}

// change goes on in memory if the disk is full.
func (h *history) change(template string, edit func(*templateHistory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.templates[template] == nil {
		h.makeRoom()
		h.templates[template] = &templateHistory{}
	}
	t := h.templates[template]
	edit(t)
	t.Changed = time.Now()
	err := os.MkdirAll(h.dir, 0o700)
	if err == nil {
		err = templateFile.Write(h.path(template), *t)
	}
	if err != nil {
		slog.Warn("could not save a workload's back-off; a restart would forget it", "error", err)
	}
}

// makeRoom forgets the template that has been quiet for longest.
func (h *history) makeRoom() {
	if len(h.templates) < maxTemplates {
		return
	}
	oldest := slices.MinFunc(slices.Collect(maps.Keys(h.templates)), func(a, b string) int {
		return h.templates[a].Changed.Compare(h.templates[b].Changed)
	})
	delete(h.templates, oldest)
	_ = templateFile.Remove(h.path(oldest)) // If it stays, it is only loaded again.
}
