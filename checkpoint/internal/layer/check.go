package layer

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Check reads an archive's headers and refuses any that this package would not write.
func Check(ctx context.Context, r io.Reader, kind Kind) error {
	c := newChecker(kind)
	entries := tar.NewReader(r)
	for ctx.Err() == nil {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := c.admit(header); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

type checker struct {
	kind Kind
	// seen has the type of each entry so far.
	seen map[string]byte
}

// typeDeleted stands in seen for a deletion and for what it deletes, so that
// neither can be a parent or a link's target.
const typeDeleted = 0

func newChecker(kind Kind) *checker {
	return &checker{kind: kind, seen: map[string]byte{".": tar.TypeDir}}
}

func (c *checker) admit(header *tar.Header) error {
	name := strings.TrimSuffix(header.Name, "/")
	if err := cmp.Or(c.checkName(name), c.checkContent(header)); err != nil {
		return fmt.Errorf("archive entry %.200q %w", header.Name, err)
	}
	c.seen[name] = header.Typeflag
	if target, ok := strings.CutPrefix(path.Base(name), whiteoutPrefix); ok && c.kind == Rootfs {
		c.seen[name] = typeDeleted
		c.seen[path.Join(path.Dir(name), target)] = typeDeleted
	}
	return nil
}

func (c *checker) checkName(name string) error {
	if _, repeated := c.seen[name]; repeated {
		return errors.New("is repeated")
	}
	if len(name) >= unix.PathMax || len(c.seen) > 2*maxEntries {
		return errors.New("is over the limit on names or entries")
	}
	if path.IsAbs(name) || path.Clean(name) != name || name == ".." || c.seen[path.Dir(name)] != tar.TypeDir {
		return errors.New("lies outside the archive's directories")
	}
	if target, ok := strings.CutPrefix(path.Base(name), whiteoutPrefix); ok && c.kind == Rootfs {
		if _, written := c.seen[path.Join(path.Dir(name), target)]; written || target == ".." {
			return errors.New("deletes a directory above it or an entry of the archive")
		}
	}
	return nil
}

func (c *checker) checkContent(header *tar.Header) error {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
	case tar.TypeLink:
		if c.seen[header.Linkname] != tar.TypeReg {
			return errors.New("links to a file outside the archive")
		}
	default:
		return errors.New("is a device or of an unknown type")
	}
	for record := range header.PAXRecords {
		key, isXattr := strings.CutPrefix(record, xattrRecord)
		if isXattr && !portableXattr(key) || strings.HasPrefix(record, "GNU.sparse.") {
			return fmt.Errorf("sets the attribute %.100q", key)
		}
	}
	return nil
}
