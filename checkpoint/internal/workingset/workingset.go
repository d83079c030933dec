// Package workingset keeps, beside a checkpoint, which pages a clone has needed first. It is only a hint
// about the order of loading: the manifest does not list it, and a wrong one makes no page wrong.
package workingset

import (
	"os"
	"path/filepath"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

const (
	// MaxExtents is for one container.
	MaxExtents   = 250_000
	maxFileBytes = 32 << 20
	fileName     = "working-set.json"
)

// Set has sorted extents, by the name of a file of pages.
type Set map[string][]format.Extent

var file = statefile.Format[Set]{Version: 1}

// Read returns nil unless the container whose directory this is has a working set.
func Read(containerDir string) Set {
	path := filepath.Join(containerDir, fileName)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil
	}
	set, _ := file.Read(path) // A damaged one is learnt anew.
	return set
}

// Write sorts the extents.
func Write(containerDir string, set Set) error {
	for name, extents := range set {
		set[name] = format.Merge(extents)
	}
	return file.Write(filepath.Join(containerDir, fileName), set)
}
