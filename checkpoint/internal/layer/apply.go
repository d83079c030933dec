package layer

import (
	"archive/tar"
	"bufio"
	"context"
	"io"

	"github.com/containerd/containerd/v2/pkg/archive"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// Apply unpacks an archive into dir. It checks each entry again as it goes, and
// works in a chroot, since a running container may be changing a volume meanwhile.
func Apply(ctx context.Context, dir string, r io.Reader, kind Kind) error {
	c := newChecker(kind)
	options := []archive.ApplyOpt{archive.WithFilter(func(header *tar.Header) (bool, error) {
		return true, c.admit(header)
	})}
	if kind == Volume {
		options = append(options, archive.WithConvertWhiteout(func(*tar.Header, string) (bool, error) { return true, nil }))
	}
	return thread.Chroot(dir, func() error {
		_, err := archive.Apply(ctx, "/", bufio.NewReaderSize(r, 256<<10), options...)
		return err
	})
}
