package layer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/thread"
)

// Backup is what a volume held at one time.
type Backup struct {
	dir, archive string
	root         unix.Stat_t
	// dirs are never deleted, since a subPath mount may be bound to one.
	dirs map[string]bool
}

// Back copies a volume into an archive.
func Back(ctx context.Context, dir, archive string, limit int64) (*Backup, error) {
	b := &Backup{dir: dir, archive: archive, dirs: map[string]bool{}}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			b.dirs[name] = true
		}
		return err
	})
	return b, errors.Join(err, unix.Stat(dir, &b.root), WriteVolume(ctx, archive, dir, limit))
}

// Revert makes the volume what it was.
func (b *Backup) Revert(ctx context.Context) error {
	err := thread.Chroot(b.dir, func() error {
		return filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() && b.dirs[name] {
				return err
			}
			if err := os.RemoveAll(name); err != nil || !entry.IsDir() {
				return err
			}
			return fs.SkipDir
		})
	})
	f, openErr := os.Open(b.archive)
	if err := errors.Join(err, openErr); err != nil {
		return err
	}
	defer f.Close()
	return errors.Join(Apply(ctx, b.dir, f, Volume), os.Chown(b.dir, int(b.root.Uid), int(b.root.Gid)), unix.Chmod(b.dir, b.root.Mode&0o7777))
}

// Empty deletes all that is in a directory.
func Empty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}

// ResetRootfs drops every change to the overlay at rootfs, which nothing may be
// using. Its upper directory must not be touched while it is mounted.
func ResetRootfs(rootfs string) error {
	rootfs, err := filepath.EvalSymlinks(rootfs)
	if err != nil {
		return err
	}
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(rootfs))
	if err != nil || len(found) == 0 {
		return errors.Join(err, fmt.Errorf("%s is not a mount", rootfs))
	}
	m := found[0]
	upper, work := overlayOption(m, "upperdir"), overlayOption(m, "workdir")
	if !filepath.IsAbs(upper) || !filepath.IsAbs(work) {
		return fmt.Errorf("%s is not a writable overlay", rootfs)
	}
	if err := unix.Unmount(rootfs, 0); err != nil {
		return fmt.Errorf("unmount %s: %w", rootfs, err)
	}
	if err := errors.Join(Empty(upper), Empty(work)); err != nil {
		return err
	}
	return thread.Run(func() error {
		// For an image of many layers, containerd names them relative to its snapshots.
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Chdir(filepath.Dir(filepath.Dir(upper)))); err != nil {
			return err
		}
		return unix.Mount("overlay", rootfs, "overlay", 0, strings.ReplaceAll(m.VFSOptions, `\040`, " "))
	})
}
