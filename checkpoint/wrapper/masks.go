package wrapper

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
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
	err := thread.Run(func() error {
		if err := mounts.Enter(r.pid); err != nil {
			return err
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
