package format

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/background"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/statefile"
)

// syncWorkers lets the file system fold many small syncs into few commits.
const syncWorkers = 16

// WriteJSON adds a document to a checkpoint that is being written.
func WriteJSON[T any](dir, name string, document T) error {
	data, err := json.MarshalIndent(document, "", "  ")
	if err != nil {
		return err
	}
	if len(data) >= maxDocumentBytes {
		return fmt.Errorf("%s takes %d bytes, over the limit of %d", name, len(data), maxDocumentBytes)
	}
	return os.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o600)
}

// WriteBehind starts writing the pages in dir to disk while CRIU is still producing
// them, until ctx ends. The sync then has that much less to wait for.
func WriteBehind(ctx context.Context, dir string) {
	for background.Sleep(ctx, 50*time.Millisecond) {
		names, _ := fs.Glob(os.DirFS(dir), ContainersDir+"/*/"+ImagesDir+"/pages-*.img")
		for _, name := range names {
			if f, err := os.Open(filepath.Join(dir, name)); err == nil {
				_ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // This is a hint. The sync reports errors.
				_ = f.Close()
			}
		}
	}
}

// Complete makes every file in dir root-only and durable, lists it in m with its
// checksums, and only then writes m. The files of a move are not synced: its pod is frozen until this returns,
// and the registry has the copy that counts.
func Complete(ctx context.Context, dir string, m *Manifest) error {
	files, dirs, err := listTree(dir)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(syncWorkers)
	for i := range files {
		group.Go(fault.Contain(func() error { return completeFile(ctx, dir, &files[i], m.Move == nil) }))
	}
	if m.Move != nil {
		dirs = nil
	}
	for _, name := range dirs {
		group.Go(func() error { return statefile.Sync(filepath.Join(dir, name)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	m.Version = cmp.Or(m.Version, Version) // One that was pulled keeps its own.
	m.Files = files
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	// What could not be read back must not be reported as saved.
	if err := m.validate(); err != nil {
		return fmt.Errorf("the pod does not fit the checkpoint format: %w", err)
	}
	if len(data) >= maxManifestBytes {
		return fmt.Errorf("the manifest takes %d bytes, over the limit of %d", len(data), maxManifestBytes)
	}
	return statefile.Replace(filepath.Join(dir, ManifestFile), append(data, '\n'), m.Move == nil)
}

func listTree(dir string) (files []File, dirs []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			dirs = append(dirs, name)
		case entry.Type().IsRegular():
			files = append(files, File{Path: name})
		default:
			return fmt.Errorf("%s in the output directory is not a regular file", name)
		}
		return nil
	})
	return files, dirs, err
}

func completeFile(ctx context.Context, dir string, file *File, sync bool) error {
	f, err := os.OpenFile(filepath.Join(dir, file.Path), os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	// A needless change of mode would move the change time.
	if info, err := f.Stat(); err != nil || info.Mode() != 0o600 {
		if err := f.Chmod(0o600); err != nil {
			return err
		}
	}
	id, err := identify(f)
	if err != nil {
		return err
	}
	// The sync runs while the checksums are computed.
	var syncing errgroup.Group
	if sync {
		syncing.Go(f.Sync)
	}
	file.Size = id.Size
	if id.Size >= minCachedBytes {
		id.awaitNextTick()
	}
	file.Checksums, err = checksums(ctx, f, file.Size)
	if err == nil && !hasWriter(f) {
		cache.add(f, id, file.Checksums)
	}
	return errors.Join(err, syncing.Wait())
}

// Discard removes the checkpoint with the given ID from dir, complete or not,
// and leaves the directory and anything else in it.
func Discard(dir, id string) error {
	if other, err := Open(dir); err == nil {
		defer other.Close()
		if other.ID != id {
			return nil
		}
	}
	var errs []error
	for _, name := range []string{ManifestFile, ManifestFile + ".tmp", PodConfigFile, ContainersDir, VolumesDir, StagingDir} {
		errs = append(errs, os.RemoveAll(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}
