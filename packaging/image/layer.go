package main

import (
	"bytes"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
)

// layerCache has compressed layers by the digest of their tar files. Compression is most of a build's time.
type layerCache map[v1.Hash][]byte

// layer is kept in memory, with the digest of its tar file. The library's tarball layers would work that out by decompressing it.
type layer struct {
	partial.CompressedLayer
	diffID v1.Hash
}

func newLayer(dir string, earlier layerCache) (v1.Layer, error) {
	files, err := archive(dir)
	if err != nil {
		return nil, err
	}
	diffID, _, err := v1.SHA256(bytes.NewReader(files))
	if err != nil {
		return nil, err
	}
	compressed, isCached := earlier[diffID]
	if !isCached {
		compressed, err = compress(files)
		if err != nil {
			return nil, err
		}
	}
	return partial.CompressedToLayer(&layer{CompressedLayer: static.NewLayer(compressed, types.OCILayer), diffID: diffID})
}

func compress(data []byte) ([]byte, error) {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	if _, err := writer.Write(data); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return buffer.Bytes(), nil
}

func (l *layer) DiffID() (v1.Hash, error) { return l.diffID, nil } //nolint:unparam // The library looks for this method.
