package layer

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/internal/thread"
)

var overlayXattrPrefixes = []string{"trusted.overlay.", "user.overlay."}

// Overlay is a mounted overlay file system.
type Overlay struct {
	Merged string
	Upper  string
}

// FindOverlay returns the overlay at rootfs, which is the root of process pid.
// It reads that process's few mounts instead of the node's many.
func FindOverlay(rootfs string, pid int) (Overlay, error) {
	mounts, err := mountinfo.PidMountInfo(pid) //nolint:staticcheck // Its replacement only moves the open here.
	if err != nil {
		return Overlay{}, fmt.Errorf("read mounts: %w", err)
	}
	for _, m := range mounts {
		upper := overlayOption(m, "upperdir")
		if m.Mountpoint == "/" && upper != "" {
			return Overlay{Merged: rootfs, Upper: upper}, nil
		}
	}
	return Overlay{}, fault.New(codes.FailedPrecondition, "its root file system is not a writable overlay; use containerd's overlayfs snapshotter")
}

func overlayOption(m *mountinfo.Info, name string) string {
	for option := range strings.SplitSeq(m.VFSOptions, ",") {
		if value, ok := strings.CutPrefix(option, name+"="); ok && m.FSType == "overlay" {
			return strings.ReplaceAll(value, `\040`, " ")
		}
	}
	return ""
}

// hidesLower reports whether an open upper directory was made anew or renamed, so
// that the image's directory of that name no longer shows through it.
func hidesLower(fd int) bool {
	value := make([]byte, 1)
	for _, prefix := range overlayXattrPrefixes {
		if size, _ := unix.Fgetxattr(fd, prefix+"opaque", value); size == 1 && value[0] == 'y' {
			return true
		}
	}
	return hasOverlayXattr(fd, "redirect")
}

// isMetacopy reports whether an open upper file has left its data in the image.
func isMetacopy(fd int) bool { return hasOverlayXattr(fd, "metacopy") }

func hasOverlayXattr(fd int, name string) bool {
	return slices.ContainsFunc(overlayXattrPrefixes, func(prefix string) bool {
		_, err := unix.Fgetxattr(fd, prefix+name, nil)
		return err == nil
	})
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
