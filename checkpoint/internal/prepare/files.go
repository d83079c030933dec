package prepare

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
	"github.com/cri-shim/cri-shim/checkpoint/internal/images"
	"github.com/cri-shim/cri-shim/checkpoint/internal/layer"
	"github.com/cri-shim/cri-shim/checkpoint/internal/plan"
	"github.com/cri-shim/cri-shim/internal/fault"
)

// maxCopiedBytes bounds what one container's images take in the state directory.
const maxCopiedBytes = 1 << 30

// staysInPlace reports whether one of CRIU's images is checked where it lies, instead of being copied.
func staysInPlace(image format.File) bool {
	return images.IsBulk(path.Base(image.Path)) && image.Size > format.MaxCopiedPagesBytes
}

// VerifyFiles checks the files of the named containers and their volumes. It leaves out
// what AddContainer will check as it copies, for the containers that are being added.
func (p *Preparation) VerifyFiles(ctx context.Context, containers, beingAdded []string) error {
	p.verified = map[string]format.Verified{}
	for i, saved := range p.checkpoint.Containers {
		if !slices.Contains(containers, saved.Name) {
			continue
		}
		if err := p.verifyContainer(ctx, i, slices.Contains(beingAdded, saved.Name)); err != nil {
			return err
		}
	}
	for i, volume := range p.checkpoint.Volumes {
		if !slices.ContainsFunc(volume.Mounts, func(m format.VolumeMount) bool { return slices.Contains(containers, m.Container) }) {
			continue
		}
		if err := p.verifyArchive(ctx, format.VolumePath(i), layer.Volume); err != nil {
			return err
		}
	}
	return nil
}

func (p *Preparation) verifyContainer(ctx context.Context, i int, isBeingAdded bool) error {
	dir := format.ContainerPath(i, "")
	layerPath := format.ContainerPath(i, format.LayerFile)
	for _, file := range p.checkpoint.Files {
		isDocument := path.Dir(file.Path) == dir && file.Path != layerPath
		isImage := path.Dir(file.Path) == path.Join(dir, format.ImagesDir)
		isCopied := isImage && isBeingAdded && !staysInPlace(file)
		if !isDocument && !isImage || isCopied || p.isArriving(file) {
			continue
		}
		verified, err := p.checkpoint.VerifyFile(ctx, file.Path)
		if err != nil {
			return err
		}
		p.verified[file.Path] = verified
	}
	if isBeingAdded {
		p.beginReading(i)
	}
	return p.verifyArchive(ctx, layerPath, layer.Rootfs)
}

func (p *Preparation) verifyArchive(ctx context.Context, name string, kind layer.Kind) error {
	verified, err := p.checkpoint.VerifyFile(ctx, name)
	if err != nil {
		return err
	}
	p.verified[name] = verified
	f, err := verified.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	err = layer.Check(ctx, f, kind)
	if err != nil && ctx.Err() == nil {
		return format.Damaged(fmt.Errorf("%s: %w", name, err))
	}
	return err
}

// copyImages copies the i-th container's images to dir. For each that stays in place it leaves an empty file to mount over.
func (p *Preparation) copyImages(ctx context.Context, i int, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var total int64
	for _, image := range p.checkpoint.Images(i) {
		dest := filepath.Join(dir, path.Base(image.Path))
		if staysInPlace(image) {
			if err := os.WriteFile(dest, nil, 0o600); err != nil {
				return err
			}
			continue
		}
		total += image.Size
		if total > maxCopiedBytes {
			return unusable(fault.New(codes.ResourceExhausted, "CRIU's metadata is over the limit of %s", format.Mebibytes(maxCopiedBytes)))
		}
		if err := p.checkpoint.Copy(ctx, image.Path, dest); err != nil {
			return err
		}
	}
	return nil
}

func (p *Preparation) readSummaries(ctx context.Context, plans plan.Dir) (summaries []images.Summary, _ error) {
	for i, saved := range p.checkpoint.Containers {
		summary, err := p.readSummary(ctx, i, plans)
		if err != nil {
			return nil, fault.InContainer(saved.Name, err)
		}
		summaries = append(summaries, summary)
	}
	return summaries, nil
}

// readSummary decodes the images only if the checkpoint has no summary of them.
func (p *Preparation) readSummary(ctx context.Context, i int, plans plan.Dir) (images.Summary, error) {
	name := format.ContainerPath(i, images.SummaryFile)
	if slices.ContainsFunc(p.checkpoint.Files, func(file format.File) bool { return file.Path == name }) {
		summary, err := format.ReadJSON[images.Summary](ctx, p.checkpoint, name)
		if err != nil {
			return images.Summary{}, err
		}
		return *summary, nil
	}
	dir, err := os.MkdirTemp(string(plans), "images-")
	if err != nil {
		return images.Summary{}, err
	}
	defer os.RemoveAll(dir)
	if err := p.copyImages(ctx, i, dir); err != nil {
		return images.Summary{}, err
	}
	summary, err := images.Summarize(dir)
	return summary, unusable(err)
}
