package prepare

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/mounts"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// maxCopiedBulk is the size up to which a file of pages is copied like metadata.
	maxCopiedBulk = 64 << 10
	// maxCopied bounds what one container's images take in the state directory.
	maxCopied = 1 << 30
)

// target is a created container and the saved one that it will become.
type target struct {
	*runtime.Container
	index  int
	owner  mounts.Owner
	mounts mounts.Table
	images *images.Set
	record plan.Container
}

func staysInPlace(image format.File) bool {
	return images.IsBulk(path.Base(image.Path)) && image.Size > maxCopiedBulk
}

// addTarget checks the checkpoint against one container. It can only be done now,
// because containerd's defaults and NRI's edits exist only in a created container's spec.
func (p *Preparation) AddTarget(ctx context.Context, client *runtime.Client, id string) error {
	ctr, err := client.InspectContainer(ctx, id)
	if err != nil {
		return err
	}
	imageID, err := client.ImageID(ctx, ctr)
	if err != nil {
		return err
	}
	ctr.DropNodeNamespaces(p.Pod)
	t := &target{Container: ctr, owner: mounts.OwnerOf(p.Pod, ctr)}
	t.index = slices.IndexFunc(p.Checkpoint.Containers, func(c format.Container) bool { return c.Name == ctr.Name() })
	if t.index < 0 {
		return fault.Invalid("it is not in the checkpoint")
	}
	saved := p.Checkpoint.Containers[t.index]
	t.record = plan.Container{Name: ctr.Name(), MountPoints: saved.MountPoints}
	if err := t.checkSettings(ctx, p, imageID); err != nil {
		return err
	}
	if t.mounts, err = mounts.NewTable(ctr.Spec, saved.MountPoints); err != nil {
		return err
	}
	if err := t.copyImages(ctx, p.Checkpoint, p.Records.Images(id)); err != nil {
		return err
	}
	if err := t.checkImages(); err != nil {
		return err
	}
	p.targets = append(p.targets, t)
	return t.adaptFiles(saved.Relinks)
}

func (t *target) checkSettings(ctx context.Context, p *Preparation, imageID string) (err error) {
	cp := p.Checkpoint
	if err := compat.Supported(t.Spec); err != nil {
		return err
	}
	saved := compat.Container{ImageID: cp.Containers[t.index].ImageID}
	if saved.Spec, err = format.ReadJSON[specs.Spec](ctx, cp, format.ContainerPath(t.index, format.SpecFile)); err != nil {
		return err
	}
	if saved.Config, err = format.ReadJSON[cri.ContainerConfig](ctx, cp, format.ContainerPath(t.index, format.CRIConfigFile)); err != nil {
		return err
	}
	now := compat.Container{ImageID: imageID, Config: t.Config, Spec: t.Spec}
	if p.Step != nil {
		saved.Fixed, now.Fixed = p.Step.Fixed, p.Step.Fixed
	}
	return compat.Same(saved, now)
}

// copyImages leaves an empty file, to be mounted over, for each that stays in place.
func (t *target) copyImages(ctx context.Context, cp *format.Checkpoint, dir string) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var total int64
	for _, image := range cp.Images(t.index) {
		dest := filepath.Join(dir, path.Base(image.Path))
		if staysInPlace(image) {
			err = os.WriteFile(dest, nil, 0o600)
		} else if total += image.Size; total > maxCopied {
			err = fault.New(codes.ResourceExhausted, "CRIU's metadata is over the limit of %s", format.Mebibytes(maxCopied))
		} else {
			err = cp.Copy(ctx, image.Path, dest)
		}
		if err != nil {
			return err
		}
	}
	t.images, err = images.Open(dir)
	return unreadable(err)
}

// checkImages holds what CRIU will really restore to the spec, and adapts it.
func (t *target) checkImages() error {
	err := compat.Images(t.images, t.Spec, t.mounts)
	if err != nil {
		return unreadable(err)
	}
	if t.record.Stopped, err = t.images.AdaptThreads(t.Spec.Process); err != nil {
		return unreadable(err)
	}
	if t.record.Segments, err = t.images.AttachedSegments(); err != nil {
		return unreadable(err)
	}
	t.images.KeepHostname()
	_, cgroupNamespace := runtime.Namespace(t.Spec, specs.CgroupNamespace)
	return t.images.AdaptCgroups(cgroupNamespace)
}

// unreadable gives a code to an error from decoding the images.
func unreadable(err error) error {
	if err != nil && fault.Code(err) == codes.Internal {
		return fault.New(codes.FailedPrecondition, "%w; this checkpoint cannot be restored", err)
	}
	return err
}
