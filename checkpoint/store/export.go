package store

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// Verify reads every file and checks it against the manifest.
func (l *Lease) Verify(ctx context.Context) error {
	cp, err := format.Open(l.Path)
	if err != nil {
		return err
	}
	defer cp.Close()
	return cp.Verify(ctx)
}

// Export writes an archive that checkpointctl reads for each container. It replaces no file.
func (l *Lease) Export(ctx context.Context, dir string) (paths []string, err error) {
	cp, err := format.Open(l.Path)
	if err != nil {
		return nil, err
	}
	defer cp.Close()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for i, c := range cp.Containers {
		path := filepath.Join(dir, url.PathEscape(c.Name)+".tar")
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return paths, err
		}
		if err := errors.Join(cp.PackContainer(ctx, f, i), f.Close()); err != nil {
			return paths, errors.Join(err, os.Remove(path))
		}
		paths = append(paths, path)
	}
	return paths, nil
}
