package initfiles

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
)

// Comparison sets a clone's volume, as its init containers left it, against the source's.
type Comparison struct {
	Volume string
	// MayDiffer is the word of the pod's author that the application does not depend on the differences.
	MayDiffer bool
	// Own are the clone's init files, and Source the source's.
	Own, Source layer.Listing
	// Saved is the source's volume as it was captured.
	Saved *layer.Index
}

// Merge returns how to lay the application's changes, and nothing else that differs, over the clone's own files.
// It fails with a MismatchError if the clone must not be restored.
func (c *Comparison) Merge(ctx context.Context) (layer.Merge, error) {
	merge := layer.Merge{Skipped: layer.Listing{}, Deleted: layer.Listing{}}
	for name, sum := range c.Source {
		if c.Own.Has(name) && !c.Saved.Has(name) {
			merge.Deleted[name] = sum
		}
	}
	differing := c.Own.Differences(c.Source)
	if len(differing) == 0 {
		return merge, nil
	}

	var conflicts []string
	for _, name := range c.savedNamesWithin(differing) {
		sum, err := c.Saved.Digest(ctx, name)
		if err != nil {
			return merge, err
		}
		switch {
		case c.Saved.IsLinked(name):
			return merge, &MismatchError{Volume: c.Volume, Files: []string{name}, Obstacle: hardLinked}
		case sum != c.Source[name]:
			conflicts = append(conflicts, name)
		default:
			merge.Skipped[name] = sum
		}
	}
	// Either version of such a file would be wrong: one has the source's identity, and the other lacks what the processes wrote.
	if len(conflicts) > 0 {
		return merge, &MismatchError{Volume: c.Volume, Files: conflicts, Obstacle: changedByApplication}
	}
	if !c.MayDiffer {
		return merge, &MismatchError{Volume: c.Volume, Files: differing}
	}
	return merge, nil
}

// savedNamesWithin returns the saved names that are among the sorted ones or below one of them, in order.
func (c *Comparison) savedNamesWithin(sorted []string) (names []string) {
	for name := range c.Saved.Names() {
		for above := name; above != "."; above = path.Dir(above) {
			if _, found := slices.BinarySearch(sorted, above); found {
				names = append(names, name)
				break
			}
		}
	}
	slices.Sort(names)
	return names
}

// EstimateSource sets Source for a checkpoint that does not list it. A saved file that is older than the application
// is taken to be as init containers wrote it. Nothing is known of the others, so they are left out of the comparison.
func (c *Comparison) EstimateSource(ctx context.Context, applicationCreated time.Time) error {
	known := layer.Listing{}
	c.Source = layer.Listing{}
	for name, ownSum := range c.Own {
		if !c.Saved.Has(name) || !c.Saved.Modified(name).Before(applicationCreated) {
			continue
		}
		savedSum, err := c.Saved.Digest(ctx, name)
		if err != nil {
			return err
		}
		known[name] = ownSum
		c.Source[name] = savedSum
	}
	c.Own = known
	return nil
}
