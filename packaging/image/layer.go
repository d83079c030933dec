package main

import (
	"bytes"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
)

// layerCache has compressed layers by the digest of their tar files. Compression is most of a build's time.
type layerCache map[v1.Hash][]byte

// layer is kept in memory. The library's own layers would compress a tar file each time that it is read.
type layer struct {
	compressed []byte
	digest     v1.Hash
	diffID     v1.Hash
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
	digest, _, err := v1.SHA256(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return partial.CompressedToLayer(&layer{compressed: compressed, digest: digest, diffID: diffID})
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

func (l *layer) Digest() (v1.Hash, error) { return l.digest, nil }

func (l *layer) DiffID() (v1.Hash, error) { return l.diffID, nil } //nolint:unparam // The library looks for this method.

func (l *layer) Size() (int64, error) { return int64(len(l.compressed)), nil }

func (l *layer) MediaType() (types.MediaType, error) { return types.OCILayer, nil }

func (l *layer) Compressed() (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(l.compressed)), nil
}
