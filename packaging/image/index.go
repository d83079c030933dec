package main

import (
	"fmt"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const entrypoint = "/cri-shim-agent"

func newIndex(o options, earlier layerCache) (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, arch := range o.arches {
		image, err := newImage(filepath.Join(o.stage, arch), arch, o.version, earlier)
		if err != nil {
			return nil, fmt.Errorf("make the image for %s: %w", arch, err)
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

func newImage(dir, arch, version string, earlier layerCache) (v1.Image, error) {
	image := mutate.MediaType(empty.Image, types.OCIManifestSchema1)
	image = mutate.ConfigMediaType(image, types.OCIConfigJSON)
	image, err := mutate.ConfigFile(image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{entrypoint},
			Labels:     map[string]string{ocispec.AnnotationTitle: "cri-shim", ocispec.AnnotationVersion: version},
		},
	})
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var layers []mutate.Addendum
	for _, entry := range entries {
		layer, err := newLayer(filepath.Join(dir, entry.Name()), earlier)
		if err != nil {
			return nil, err
		}
		layers = append(layers, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: epoch}}})
	}
	return mutate.Append(image, layers...)
}
