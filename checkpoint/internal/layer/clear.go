package layer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"
)

// MakeRoom drops the data that Apply would replace and what the merge deletes, so that a volume never holds more than
// it does before or after. It changes nothing if Apply would refuse with ErrBound.
func MakeRoom(ctx context.Context, tree Tree, archive io.ReadSeeker) error {
	return (&clearer{}).run(ctx, tree, archive)
}

// Prune is MakeRoom, and also removes all that the archive lacks. After Apply the
// volume is then what it was when the archive was made of it. It never refuses.
func Prune(ctx context.Context, tree Tree, archive io.ReadSeeker) error {
	return (&clearer{isPruning: true}).run(ctx, tree, archive)
}

type clearer struct {
	isPruning bool
	binds     *binds
	merge     Merge
	// saved has the file type of each name in the archive.
	saved map[string]uint32
}

func (c *clearer) run(ctx context.Context, tree Tree, archive io.ReadSeeker) error {
	top, err := openTop(tree.Dir)
	if err != nil {
		return err
	}
	defer top.close()
	children, err := top.list()
	if len(children) == 0 {
		return err
	}
	c.binds, err = findBinds(ctx, top, tree.Bound, archive)
	if err != nil {
		return err
	}
	if !c.isPruning {
		if err := c.binds.check(); err != nil {
			return err
		}
	}
	c.merge = tree.Merge
	c.saved = map[string]uint32{}
	if err := scan(ctx, archive, tree.Kind, func(e *entry) { c.saved[e.name] = e.fileType() }); err != nil {
		return err
	}
	// These were bound after the archive was made. kubelet binds them anew once a start has failed.
	for _, name := range c.binds.conflicts {
		delete(c.saved, name)
		delete(c.binds.kept, name)
	}
	return c.clearChildren(ctx, top, ".", children)
}

func (c *clearer) clearChildren(ctx context.Context, dir directory, dirName string, children []fs.DirEntry) error {
	for _, child := range children {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := c.clear(ctx, dir, join(dirName, child.Name()), child); err != nil {
			return err
		}
	}
	return nil
}

func (c *clearer) clear(ctx context.Context, parent directory, name string, child fs.DirEntry) (err error) {
	savedType, isSaved := c.saved[name]
	isBound := c.binds.has(name)
	isUnwanted := c.isPruning || c.merge.Deleted.Has(name) && (!isBound || child.IsDir())
	switch {
	case c.merge.Skipped.Has(name) && !child.IsDir(), !isSaved && !isUnwanted:
		return nil
	case child.IsDir() && (savedType == unix.S_IFDIR || isBound || c.merge.Skipped.Has(name)):
		// kubelet would have made a bound directory that was missing.
		return c.clearDirectory(ctx, parent, name)
	case child.Type().IsRegular() && savedType == unix.S_IFREG:
		err = emptyFile(parent, child.Name(), isBound)
	case child.Type() == fs.ModeNamedPipe && savedType == unix.S_IFIFO, child.Type() == fs.ModeSocket && isBound:
		return nil
	default:
		err = parent.remove(child.Name())
	}
	if err != nil {
		return fmt.Errorf("clear %.200q: %w", name, err)
	}
	return nil
}

func (c *clearer) clearDirectory(ctx context.Context, parent directory, name string) error {
	dir, err := parent.openDir(path.Base(name))
	if err != nil {
		return fmt.Errorf("clear %.200q: %w", name, err)
	}
	defer dir.close()
	children, err := dir.list()
	if err != nil {
		return fmt.Errorf("clear %.200q: %w", name, err)
	}
	return c.clearChildren(ctx, dir, name, children)
}

func emptyFile(parent directory, base string, isBound bool) error {
	fd, err := parent.truncate(base, isBound)
	if errors.Is(err, errNotInPlace) {
		return parent.remove(base)
	}
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
