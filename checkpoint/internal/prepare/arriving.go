package prepare

import (
	"context"
	"path"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/partial"
	"github.com/cri-shim/cri-shim/internal/podstate"
)

// isArriving reports whether a file may have holes. The downloader has authenticated the rest of it.
func (p *Preparation) isArriving(file format.File) bool {
	return p.options.IsArriving && file.IsLargePages()
}

// awaitEagerPages waits for all that CRIU itself will read, since it would take a hole for zeros. That is every
// byte which is not left to the page server, and so includes the files that have no lazy page at all.
func (p *Preparation) awaitEagerPages(ctx context.Context, t *target) error {
	if !p.options.IsArriving {
		return nil
	}
	lazy, err := t.images.LazyRuns()
	if err != nil {
		return unusable(err)
	}
	for _, image := range p.checkpoint.Images(t.index) {
		if !p.isArriving(image) {
			continue
		}
		var left []format.Extent
		for _, run := range lazy[path.Base(image.Path)] {
			left = append(left, format.Extent{Offset: int64(run.Offset), Length: int64(run.Length)})
		}
		if err := p.await(ctx, image.Path, format.Complement(left, image.Size)); err != nil {
			return podstate.WithCause(podstate.ByNode, err)
		}
		t.plan.Arriving = append(t.plan.Arriving, image.Path)
	}
	return nil
}

func (p *Preparation) await(ctx context.Context, name string, extents []format.Extent) error {
	reader, err := partial.Open(p.dir, name)
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.Await(ctx, extents)
}
