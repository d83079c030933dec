package layer

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/sysx"
	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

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

// hidesLower reports whether an upper directory was made anew or renamed, so
// that the image's directory of that name no longer shows through it.
func hidesLower(dir string) bool {
	for _, prefix := range []string{"trusted.overlay.", "user.overlay."} {
		if value, _ := sysx.LGetxattr(dir, prefix+"opaque"); string(value) == "y" {
			return true
		}
		if _, err := sysx.LGetxattr(dir, prefix+"redirect"); err == nil {
			return true
		}
	}
	return false
}

// Size estimates what an archive of dir takes. Files may come and go meanwhile.
func Size(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
