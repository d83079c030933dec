// Package history remembers how each workload has fared with its automatic checkpoints: when it may be
// captured again, and which checkpoints were retired. It outlasts the pods and the daemon.
package history

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// History has a record for each template, by identity.TemplateKey, with a file for each.
type History struct {
	dir string

	mu        sync.Mutex
	templates map[string]*templateHistory
}

// Load reads the records in dir.
func Load(dir string) *History {
	h := &History{dir: dir, templates: map[string]*templateHistory{}}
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

func (h *History) path(template string) string { return filepath.Join(h.dir, template+".json") }

func (h *History) get(template string) templateHistory {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.templates[template]; t != nil {
		return *t
	}
	return templateHistory{}
}

// change edits a record and writes it. It goes on in memory if the disk is full.
func (h *History) change(template string, edit func(*templateHistory)) {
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
func (h *History) makeRoom() {
	if len(h.templates) < maxTemplates {
		return
	}
	oldest := slices.MinFunc(slices.Collect(maps.Keys(h.templates)), func(a, b string) int {
		return h.templates[a].Changed.Compare(h.templates[b].Changed)
	})
	delete(h.templates, oldest)
	_ = templateFile.Remove(h.path(oldest)) // If it stays, it is only loaded again.
}
