package format

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Verify checks every file against the manifest.
func (c *Checkpoint) Verify(ctx context.Context) error {
	for _, f := range c.Files {
		if _, err := c.VerifyFile(ctx, f.Path); err != nil {
			return err
		}
	}
	return nil
}

// PackContainer writes the i-th container as the archive that checkpointctl reads.
func (c *Checkpoint) PackContainer(ctx context.Context, w io.Writer, i int) error {
	out := tar.NewWriter(w)
	if err := out.WriteHeader(&tar.Header{Name: ImagesDir + "/", Mode: 0o700, ModTime: c.Created}); err != nil {
		return err
	}
	prefix := ContainerPath(i, "") + "/"
	for _, f := range c.Files {
		if name, ok := strings.CutPrefix(f.Path, prefix); ok {
			if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: f.Size, ModTime: c.Created}); err != nil {
				return err
			}
			if err := c.writeTo(ctx, out, f.Path); err != nil {
				return err
			}
		}
	}
	return out.Close()
}

func (c *Checkpoint) writeTo(ctx context.Context, w io.Writer, name string) error {
	verified, err := c.VerifyFile(ctx, name)
	if err != nil {
		return err
	}
	f, err := verified.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.Copy(w, f); err != nil {
		return err
	}
	return verified.Unchanged(f)
}

// Unpack reads a tar of the manifest and then its files, in its order, into an empty directory. It makes only the
// regular files that a valid manifest lists, of at most maxBytes in all.
func Unpack(ctx context.Context, r io.Reader, dir string, maxBytes int64) error {
	in := tar.NewReader(r)
	header, err := in.Next()
	if err != nil || header.Name != ManifestFile || header.Size > maxManifestBytes {
		return errors.Join(err, Damaged(errors.New("the archive does not start with a manifest")))
	}
	data, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	m, err := parseManifest(data)
	if err != nil {
		return err
	}
	if m.Size() > maxBytes {
		return Damaged(fmt.Errorf("it has %d bytes and claimed %d", m.Size(), maxBytes))
	}
	listed := m.Files
	for _, f := range listed {
		if err := unpackFile(in, dir, f); err != nil {
			return err
		}
	}
	// Complete replaces m.Files with what is really there.
	if err := Complete(ctx, dir, m); err != nil {
		return err
	}
	if !slices.EqualFunc(listed, m.Files, func(a, b File) bool { return a.Path == b.Path && slices.Equal(a.Checksums, b.Checksums) }) {
		return Damaged(errors.New("a file does not match its checksum"))
	}
	return nil
}

func unpackFile(in *tar.Reader, dir string, want File) error {
	header, err := in.Next()
	if err != nil {
		return fmt.Errorf("read %s: %w", want.Path, err)
	}
	if header.Name != want.Path || header.Size != want.Size || header.Typeflag != tar.TypeReg {
		return Damaged(fmt.Errorf("the archive has %.200q in the place of %s", header.Name, want.Path))
	}
	path := filepath.Join(dir, want.Path)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, in)
	return errors.Join(err, f.Close())
}
