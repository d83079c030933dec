package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/internal/thread"
)

// Revert makes a volume what it was when WriteVolume made archive of it. It may be repeated
// after an interruption. A volume that is gone needs nothing.
func Revert(ctx context.Context, dir, archive string, root format.Ownership) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	// Directories that were there before stay, since a subPath mount may be bound to one.
	kept, err := directoriesIn(f)
	if err != nil {
		return err
	}
	if err := removeAllBut(dir, kept); err != nil {
		return err
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := Apply(ctx, dir, f, Volume); err != nil {
		return err
	}
	return SetOwnership(dir, root)
}

func directoriesIn(archive io.Reader) (map[string]bool, error) {
	dirs := map[string]bool{".": true}
	entries := tar.NewReader(archive)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return dirs, nil
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeDir {
			dirs[path.Clean(header.Name)] = true
		}
	}
}

func removeAllBut(dir string, keptDirs map[string]bool) error {
	return thread.Chroot(dir, func() error {
		return filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if entry.IsDir() && keptDirs[name] {
				return nil
			}
			if err := os.RemoveAll(name); err != nil {
				return err
			}
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		})
	})
}

// OwnershipOf returns the owner and mode of a volume's top directory, which its archive does not have.
func OwnershipOf(dir string) (format.Ownership, error) {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	return format.Ownership{UID: stat.Uid, GID: stat.Gid, Mode: stat.Mode & 0o7777}, err
}

// SetOwnership gives a volume's top directory its owner and mode.
func SetOwnership(dir string, root format.Ownership) error {
	if err := os.Chown(dir, int(root.UID), int(root.GID)); err != nil {
		return err
	}
	return unix.Chmod(dir, root.Mode&0o7777)
}

// Empty deletes all that is in a directory.
func Empty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}

// ResetRootfs drops every change to the overlay at rootfs, which nothing may be using.
func ResetRootfs(rootfs string) error {
	rootfs, err := filepath.EvalSymlinks(rootfs)
	if err != nil {
		return err
	}
	found, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(rootfs))
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return fmt.Errorf("%s is not a mount", rootfs)
	}
	mount := found[0]
	upper := overlayOption(mount, "upperdir")
	work := overlayOption(mount, "workdir")
	if !filepath.IsAbs(upper) || !filepath.IsAbs(work) {
		return fmt.Errorf("%s is not a writable overlay", rootfs)
	}
	// The upper directory must not be touched while it is mounted.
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
		return unix.Mount("overlay", rootfs, "overlay", 0, strings.ReplaceAll(mount.VFSOptions, `\040`, " "))
	})
}
