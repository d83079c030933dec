package format

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

// MaxCopiedPagesBytes is the size up to which a file of pages is treated like metadata.
const MaxCopiedPagesBytes = 64 << 10

// IsLargePages reports whether a lazy restore may begin without all of the file.
func (f File) IsLargePages() bool {
	return strings.HasPrefix(path.Base(f.Path), "pages-") && f.Size > MaxCopiedPagesBytes
}

// Lay makes a manifest's files in an empty directory, at their full size and without content, to be filled in any order.
// Together they may take maxBytes. Such a directory must be where nobody takes it for a checkpoint, until Seal has passed it.
func Lay(dir string, manifest []byte, maxBytes int64) (*Manifest, error) {
	m, err := parseManifest(manifest)
	if err != nil {
		return nil, err
	}
	if m.Size() > maxBytes {
		return nil, Damaged(fmt.Errorf("it has %d bytes and claimed %d", m.Size(), maxBytes))
	}
	for _, f := range m.Files {
		if err := allocate(filepath.Join(dir, f.Path), f.Size); err != nil {
			return nil, err
		}
	}
	return m, os.WriteFile(filepath.Join(dir, ManifestFile), manifest, 0o600)
}

func allocate(path string, size int64) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_ = unix.Fallocate(int(f.Fd()), 0, 0, size) // This only keeps the file in one piece on the disk.
	return errors.Join(f.Truncate(size), f.Close())
}

// Seal checks the files that Lay has made against the manifest, and makes them durable. It changes none, so they may be in use.
func Seal(ctx context.Context, dir string, m *Manifest) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(syncWorkers)
	others := []string{ManifestFile, ".", ContainersDir}
	for _, want := range m.Files {
		others = append(others, path.Dir(want.Path))
		group.Go(fault.Contain(func() error {
			got := File{Path: want.Path}
			if err := completeFile(ctx, dir, &got, m.Move == nil); err != nil {
				return err
			}
			if got.Size != want.Size || !slices.Equal(got.Checksums, want.Checksums) {
				return Damaged(fmt.Errorf("%s does not match its checksum", want.Path))
			}
			return nil
		}))
	}
	slices.Sort(others)
	for _, name := range slices.Compact(others) {
		group.Go(func() error { return statefile.Sync(filepath.Join(dir, name)) })
	}
	return group.Wait()
}
