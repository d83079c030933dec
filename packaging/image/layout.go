package main

import (
	"bytes"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// writeLayout replaces dir, so that no blob of an earlier build stays. It never leaves half a layout there.
func writeLayout(dir string, index v1.ImageIndex, tag string) error {
	draft := dir + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	path, err := layout.Write(draft, empty.Index)
	if err != nil {
		return err
	}
	if err := path.AppendIndex(index, layout.WithAnnotations(map[string]string{ocispec.AnnotationRefName: tag})); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(draft, dir)
}

// readLayers returns the intact layers of an earlier build. An error means only that more must be compressed.
func readLayers(dir string) layerCache {
	cache := layerCache{}
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return cache
	}
	for _, image := range imagesIn(index) {
		cache.add(layout.Path(dir), image)
	}
	return cache
}

// imagesIn returns the readable images of an index and of the indexes in it.
func imagesIn(index v1.ImageIndex) []v1.Image {
	var images []v1.Image
	children, _ := partial.Manifests(index)
	for _, child := range children {
		switch child := child.(type) {
		case v1.Image:
			images = append(images, child)
		case v1.ImageIndex:
			images = append(images, imagesIn(child)...)
		}
	}
	return images
}

func (c layerCache) add(path layout.Path, image v1.Image) {
	manifest, err := image.Manifest()
	if err != nil {
		return
	}
	config, err := image.ConfigFile()
	if err != nil || len(config.RootFS.DiffIDs) != len(manifest.Layers) {
		return
	}
	for i, descriptor := range manifest.Layers {
		compressed, err := path.Bytes(descriptor.Digest)
		if err != nil {
			continue
		}
		digest, _, err := v1.SHA256(bytes.NewReader(compressed))
		if err == nil && digest == descriptor.Digest {
			c[config.RootFS.DiffIDs[i]] = compressed
		}
	}
}
