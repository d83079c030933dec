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
func Check(ctx context.Context, archive io.ReadSeeker, kind Kind) error {
	return scan(ctx, archive, kind, func(*entry) {})
}

// scan is Check, and shows visit each entry that has passed.
func scan(ctx context.Context, archive io.ReadSeeker, kind Kind, visit func(*entry)) error {
	entries, err := newDecoder(archive, kind)
	if err != nil {
		return err
	}
	return entries.forEach(ctx, func(e *entry) error {
		visit(e)
		return nil
	})
}

type checker struct {
	entries int
	kind    Kind
	// seen has the type of each entry so far.
	seen map[string]byte
}

// typeDeleted stands in seen for a deletion and for what it deletes, so that
// neither can be a parent or a link's target.
const typeDeleted = 0

func newChecker(kind Kind) *checker {
	return &checker{kind: kind, seen: map[string]byte{".": tar.TypeDir}}
}

func (c *checker) admit(e *entry) error {
	name := e.name
	if err := cmp.Or(c.checkName(name), c.checkContent(e)); err != nil {
		return fmt.Errorf("archive entry %.200q %w", name, err)
	}
	c.seen[name] = e.kind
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
	c.entries++
	if len(name) >= unix.PathMax || c.entries > maxEntries {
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

func (c *checker) checkContent(e *entry) error {
	switch e.kind {
	case tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
	case tar.TypeLink:
		if c.seen[e.target] != tar.TypeReg {
			return errors.New("links to a file outside the archive")
		}
	default:
		return errors.New("is a device or of an unknown type")
	}
	for key := range e.xattrs {
		if !portableXattr(key) {
			return fmt.Errorf("sets the attribute %.100q", key)
		}
	}
	return nil
}
