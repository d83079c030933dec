package capture

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// noteHeldFiles lets the successor tell whether its volumes are still as these processes know them.
func (c *capture) noteHeldFiles(ctx context.Context) error {
	c.manifest.Move = &format.Move{}
	for _, source := range c.source.unsavedSources() {
		// The processes take their writes for done, and the node may be about to lose its power.
		if err := flush(ctx, source); err != nil {
			return err
		}
		volume, err := c.describeUnsaved(source)
		if err != nil {
			return err
		}
		if len(volume.Files) > 0 {
			c.manifest.Move.Volumes = append(c.manifest.Move.Volumes, volume)
		}
	}
	return nil
}

// unsavedSources returns the paths on the node of the volumes that outlive the pod.
func (src *source) unsavedSources() (sources []string) {
	for _, ctr := range src.containers {
		for point := range ctr.mounts {
			if mount, isUnsaved := ctr.unsavedVolume(point); isUnsaved && !mounts.IsWrittenPerPod(mount) {
				sources = append(sources, mount.Source)
			}
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// flush gives up when ctx ends, since a volume's server may never answer.
func flush(ctx context.Context, path string) error {
	flushed := make(chan error, 1)
	go func() { flushed <- syncFileSystem(path) }()
	select {
	case err := <-flushed:
		if err != nil {
			return fmt.Errorf("flush a volume: %w", err)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func syncFileSystem(path string) error {
	// Opening a device or a FIFO has effects.
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

func (c *capture) describeUnsaved(source string) (volume format.UnsavedVolume, _ error) {
	if _, inPodDir := c.source.containers[0].owner.SplitAtPodDir(source); strings.HasPrefix(inPodDir, "volumes/") {
		volume.InPodDir = inPodDir
	}
	var paths []string
	for i, ctr := range c.source.containers {
		for _, mount := range ctr.info.Spec.Mounts {
			if mount.Source == source {
				volume.Mounts = append(volume.Mounts, format.VolumeMount{Container: ctr.name(), Destination: mount.Destination})
			}
		}
		held, err := ctr.heldPaths(c.imagesDir(i), source)
		if err != nil {
			return volume, fault.InContainer(ctr.name(), err)
		}
		paths = append(paths, held...)
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		onNode, err := securejoin.SecureJoin(source, path)
		if err != nil {
			return volume, err
		}
		info, err := os.Lstat(onNode)
		if err != nil {
			return volume, saveError("what it has open on its volumes", err)
		}
		if info.Mode().IsRegular() {
			volume.Files = append(volume.Files, format.HeldFile{Path: path, Size: info.Size(), Modified: info.ModTime()})
		}
	}
	return volume, nil
}

// heldPaths lists what CRIU will open by name within one volume.
func (c *container) heldPaths(imagesDir, source string) (paths []string, _ error) {
	set, err := images.Open(imagesDir)
	if err != nil {
		return nil, err
	}
	files, _, err := set.Files()
	for _, file := range files {
		if mount, path := c.mounts.Locate(file.GetName()); mount.Source == source {
			paths = append(paths, path)
		}
	}
	return paths, err
}
