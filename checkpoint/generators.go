package checkpoint

import (
	"context"
	"slices"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/random"
)

// Generators names the random number generators that were recognised in a checkpoint's containers.
type Generators struct {
	// Fresh ones differ in each clone.
	Fresh []string `json:"fresh"`
	// Copied ones go on in each clone as they would have in the source.
	Copied []string `json:"copied"`
	// Obstacle, if set, is why the checkpoint can be restored only as an exact copy.
	Obstacle string `json:"obstacle,omitempty"`
}

func readGenerators(ctx context.Context, saved *format.Checkpoint) (*Generators, error) {
	all := &Generators{Fresh: []string{}, Copied: []string{}}
	for i := range saved.Containers {
		name := format.ContainerPath(i, random.File)
		if !saved.Has(name) {
			return nil, nil //nolint:nilnil // Format version 1 has no report, which is no fault.
		}
		found, err := format.ReadJSON[random.Findings](ctx, saved, name)
		if err != nil {
			return nil, err
		}
		all.Fresh = append(all.Fresh, found.Fresh...)
		all.Copied = append(all.Copied, found.Copied...)
		if found.Obstacle != "" {
			all.Obstacle = found.Obstacle
		}
	}
	slices.Sort(all.Fresh)
	slices.Sort(all.Copied)
	all.Fresh = slices.Compact(all.Fresh)
	all.Copied = slices.Compact(all.Copied)
	return all, nil
}
