// Package initfiles tells the files that init containers wrote into a pod's volumes from the application's changes.
//
// The CRI does not mark init containers. So the volumes are listed before each container that starts cold, and
// a volume's init files are what the first saved container that mounts it found there.
package initfiles

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

var recordFile = statefile.Format[Record]{Version: 1}

// Record is what one container found in its volumes as it started.
type Record struct {
	// Position is how many containers of the pod had been started by then, itself included.
	Position int      `json:"position"`
	Volumes  []Volume `json:"volumes"`
}

// Volume is one of a container's volumes.
type Volume struct {
	Kind mounts.Kind `json:"kind"`
	Name string      `json:"name"`
	Dir  string      `json:"dir"`
	// Failure says why there are no Files.
	Failure string        `json:"failure,omitempty"`
	Files   layer.Listing `json:"files"`
}

// Records is the directory with one pod's records, which goes when its transaction does.
type Records string

// path goes by a digest, because a container's name may be any text.
func (r Records) path(container string) string {
	return filepath.Join(string(r), fmt.Sprintf("init-files-%x.json", sha256.Sum256([]byte(container))))
}

// Write replaces a container's record.
func (r Records) Write(container string, record Record) error {
	return recordFile.Write(r.path(container), record)
}

// Read returns a container's record.
func (r Records) Read(container string) (Record, error) { return recordFile.Read(r.path(container)) }

// FirstSeen returns each volume as the first of the containers that mounts it found it.
// It leaves out those for which that is not known, as in a pod that was restored or did not ask for warm starts.
func (r Records) FirstSeen(containers []string) (volumes []Volume) {
	var records []Record
	for _, container := range containers {
		record, err := r.Read(container)
		if err != nil {
			return nil
		}
		records = append(records, record)
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Position - b.Position })
	for _, record := range records {
		for _, volume := range record.Volumes {
			if !slices.ContainsFunc(volumes, func(earlier Volume) bool { return earlier.Dir == volume.Dir }) {
				volumes = append(volumes, volume)
			}
		}
	}
	return slices.DeleteFunc(volumes, func(volume Volume) bool { return volume.Failure != "" })
}
