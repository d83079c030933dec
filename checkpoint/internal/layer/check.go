package layer

import (
	"archive/tar"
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
	for entries := tar.NewReader(r); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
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

func newChecker(kind Kind) *checker { return &checker{kind, map[string]byte{".": tar.TypeDir}} }

func (c *checker) admit(header *tar.Header) error {
	name := strings.TrimSuffix(header.Name, "/")
	why := c.checkName(name)
	if why == "" {
		why = c.checkContent(header)
	}
	if why != "" {
		return fmt.Errorf("archive entry %.200q %s", header.Name, why)
	}
	c.seen[name] = header.Typeflag
	if target, ok := strings.CutPrefix(path.Base(name), whiteoutPrefix); ok && c.kind == Rootfs {
		// Neither a deletion nor what it deletes can be a parent or a link's target.
		c.seen[name], c.seen[path.Join(path.Dir(name), target)] = 0, 0
	}
	return nil
}

func (c *checker) checkName(name string) string {
	if _, repeated := c.seen[name]; repeated {
		return "is repeated"
	}
	if len(name) >= unix.PathMax || len(c.seen) > 2*maxEntries {
		return "is over the limit on names or entries"
	}
	if path.IsAbs(name) || path.Clean(name) != name || name == ".." || c.seen[path.Dir(name)] != tar.TypeDir {
		return "lies outside the archive's directories"
	}
	if target, ok := strings.CutPrefix(path.Base(name), whiteoutPrefix); ok && c.kind == Rootfs {
		if _, written := c.seen[path.Join(path.Dir(name), target)]; written || target == ".." {
			return "deletes a directory above it or an entry of the archive"
		}
	}
	return ""
}

func (c *checker) checkContent(header *tar.Header) string {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
	case tar.TypeLink:
		if c.seen[header.Linkname] != tar.TypeReg {
			return "links to a file outside the archive"
		}
	default:
		return "is a device or of an unknown type"
	}
	for record := range header.PAXRecords {
		key, isXattr := strings.CutPrefix(record, xattrRecord)
		if isXattr && !portableXattr(key) || strings.HasPrefix(record, "GNU.sparse.") {
			return fmt.Sprintf("sets the attribute %.100q", key)
		}
	}
	return ""
}
