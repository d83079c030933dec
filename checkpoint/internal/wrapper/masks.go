package wrapper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/internal/kubelet"
	"github.com/cri-shim/cri-shim/internal/podstate"
	"github.com/cri-shim/cri-shim/internal/thread"
)

// maskCPUs gives the clone its own pod's masks for this node's CPUs. The source's were taken out of the images.
func (r *restore) maskCPUs(context.Context) error {
	paths := slices.DeleteFunc(slices.Clone(r.spec.Linux.MaskedPaths), func(path string) bool { return !kubelet.IsCPUMask(path) })
	if len(paths) == 0 {
		return nil
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", r.pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	err = thread.Run(func() error {
		// A thread that shares its root with others cannot change its mount namespace.
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
			return fmt.Errorf("enter the container's mounts: %w", err)
		}
		for _, path := range paths {
			if err := mask(path); err != nil {
				return fmt.Errorf("mask %s: %w", path, err)
			}
		}
		return nil
	})
	return podstate.WithCause(podstate.ByNode, err)
}

// mask does as runc, which passes over a path that does not exist.
func mask(path string) error {
	err := unix.Mount("tmpfs", path, "tmpfs", unix.MS_RDONLY, "")
	if errors.Is(err, unix.ENOTDIR) {
		err = unix.Mount("/dev/null", path, "", unix.MS_BIND, "")
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
