package lifecycle

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/server/internal/podspec"
)

const recordSuffix = ".json"

// A record is not synced. After a power cut its pod has stopped.
var recordFile = statefile.Format[record]{Version: 1}

// record is written before a pod's connections are blocked, and removed after they are allowed again.
// It is apart from the pod's transaction because a pod without one can be captured too.
type record struct {
	// IsClone says that the pod's transaction tells which of the containers have been restored.
	IsClone bool `json:"isClone,omitempty"`
	// Pending are the after-restore hooks that have not succeeded.
	Pending []pendingHook `json:"pending"`

	// isLost marks the stand-in for a record that could not be read.
	isLost bool
}

type pendingHook struct {
	// Key is the annotation. Its value stays with containerd.
	Key        string      `json:"key"`
	Containers []container `json:"containers"`
	// Tries counts the runs that began.
	Tries int `json:"tries,omitempty"`
	// Failure is set once all that is left to do is to stop the containers.
	Failure string `json:"failure,omitempty"`
}

type container struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	LogPath string `json:"logPath,omitempty"`
}

// add makes a hook pending for a container, in place of any earlier attempt at that container.
func (r *record) add(h podspec.Hook, c container) {
	i := slices.IndexFunc(r.Pending, func(p pendingHook) bool { return p.Key == h.Key })
	if i < 0 {
		r.Pending = append(r.Pending, pendingHook{Key: h.Key, Containers: []container{c}})
		return
	}
	pending := &r.Pending[i]
	pending.Containers = slices.DeleteFunc(slices.Clone(pending.Containers), func(other container) bool { return other.Name == c.Name })
	pending.Containers = append(pending.Containers, c)
}

// records has them by sandbox ID. Whoever changes one has its pod's lock.
type records struct {
	dir string

	mu        sync.Mutex
	bySandbox map[string]record
}

func loadRecords(dir string) *records {
	r := &records{dir: dir, bySandbox: map[string]record{}}
	entries, _ := os.ReadDir(dir) // There is none before the first hook.
	for _, entry := range entries {
		sandboxID, ok := strings.CutSuffix(entry.Name(), recordSuffix)
		if !ok {
			continue
		}
		loaded, err := recordFile.Read(r.path(sandboxID))
		if err != nil {
			slog.Error("the record of a pod's pending hooks is unreadable; its containers are stopped", "error", err)
			loaded = record{isLost: true}
		}
		r.bySandbox[sandboxID] = loaded
	}
	return r
}

func (r *records) path(sandboxID string) string { return filepath.Join(r.dir, sandboxID+recordSuffix) }

func (r *records) sandboxIDs() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.bySandbox))
}

// get returns a copy whose list of hooks the caller may change.
func (r *records) get(sandboxID string) (record, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	found, ok := r.bySandbox[sandboxID]
	found.Pending = slices.Clone(found.Pending)
	return found, ok
}

// write changes nothing if it fails.
func (r *records) write(sandboxID string, changed record) error {
	err := os.MkdirAll(r.dir, 0o700)
	if err == nil {
		err = recordFile.Write(r.path(sandboxID), changed)
	}
	if err != nil {
		return fmt.Errorf("record the pod's pending hooks: %w", err)
	}
	r.remember(sandboxID, changed)
	return nil
}

// noteProgress goes on in memory if the disk is full. At worst the next daemon then repeats a hook.
func (r *records) noteProgress(sandboxID string, changed record) {
	if err := r.write(sandboxID, changed); err != nil {
		slog.Warn("could not record the progress of a pod's hooks", "error", err)
		r.remember(sandboxID, changed)
	}
}

func (r *records) remember(sandboxID string, changed record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed.Pending = slices.Clone(changed.Pending)
	r.bySandbox[sandboxID] = changed
}

func (r *records) remove(sandboxID string) error {
	if err := recordFile.Remove(r.path(sandboxID)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySandbox, sandboxID)
	return nil
}
