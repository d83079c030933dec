// Package podsizes remembers the overhead and resources that each pod was last resized to.
package podsizes

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

const retryInterval = 2 * time.Second

var sizeFile = statefile.Format[Size]{Version: 1, Durable: true}

// Size is what a resize sets.
type Size struct {
	Overhead  *cri.LinuxContainerResources `json:"overhead,omitempty"`
	Resources *cri.LinuxContainerResources `json:"resources,omitempty"`
}

// Store keeps sizes by sandbox ID. It answers from memory and saves to disk when it
// can, because a full disk must not fail a resize.
type Store struct {
	dir string

	mu    sync.Mutex
	sizes map[string]Size
	// unsaved are the pods whose file is out of date.
	unsaved map[string]bool

	// saving keeps writers in order without making readers wait for the disk.
	saving sync.Mutex
}

// Open loads the sizes in dir. One that cannot be read is logged and skipped.
func Open(dir string) *Store {
	s := &Store{dir: dir, sizes: map[string]Size{}, unsaved: map[string]bool{}}
	entries, _ := os.ReadDir(dir) // There is none before the first resize.
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), ".json")
		if !ok {
			continue
		}
		size, err := sizeFile.Read(s.path(id))
		if err != nil {
			slog.Warn("could not read a pod's size", "error", err)
			continue
		}
		s.sizes[id] = size
	}
	return s
}

func (s *Store) path(id string) string { return filepath.Join(s.dir, id+".json") }

// Get returns a pod's size, if it was ever resized.
func (s *Store) Get(id string) (Size, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size, ok := s.sizes[id]
	return size, ok
}

// IDs lists the pods that have a size.
func (s *Store) IDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sizes))
}

// Set records a pod's size.
func (s *Store) Set(id string, size Size) { s.change(id, func() { s.sizes[id] = size }) }

// Forget drops a pod's size.
func (s *Store) Forget(id string) { s.change(id, func() { delete(s.sizes, id) }) }

func (s *Store) change(id string, apply func()) {
	s.mu.Lock()
	apply()
	s.mu.Unlock()
	if err := s.save(id); err != nil {
		slog.Error("could not save a pod's size; will retry", "pod", id, "error", err)
	}
}

func (s *Store) save(id string) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	err := s.updateFile(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.unsaved[id] = true
	} else {
		delete(s.unsaved, id)
	}
	return err
}

func (s *Store) updateFile(id string) error {
	size, ok := s.Get(id)
	if !ok {
		return sizeFile.Remove(s.path(id))
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return sizeFile.Write(s.path(id), size)
}

// Retry keeps trying to save what could not be saved, until ctx ends.
func (s *Store) Retry(ctx context.Context) {
	for ctx.Err() == nil {
		background.Sleep(ctx, retryInterval)
		s.mu.Lock()
		ids := slices.Collect(maps.Keys(s.unsaved))
		s.mu.Unlock()
		for _, id := range ids {
			_ = s.save(id) // The first failure was logged.
		}
	}
}
