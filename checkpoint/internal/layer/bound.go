package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"golang.org/x/sys/unix"
)

// ErrBound says that an archive cannot be unpacked without removing a name that is mounted elsewhere.
var ErrBound = errors.New("is mounted by subPath")

// Tree is where an archive is unpacked.
type Tree struct {
	Dir  string
	Kind Kind
	// Bound are the names in Dir that a bind mount shows. Such a mount keeps showing
	// the old file once the name is removed, and no container can start with it.
	Bound []string
	Merge Merge
}

// binds says how an archive is unpacked around a tree's bound names.
type binds struct {
	// kept has the bound names that exist, and the directories above them.
	kept map[string]unix.Stat_t
	// aliases leads from a file of the archive to a bound name that is a hard link to it. The file is written there.
	aliases map[string]string
	// conflicts are the kept names that cannot become what the archive has.
	conflicts []string
}

// findBinds reads the archive only if something is bound.
func findBinds(ctx context.Context, top directory, bound []string, archive io.ReadSeeker) (*binds, error) {
	b := &binds{kept: map[string]unix.Stat_t{}, aliases: map[string]string{}}
	for _, name := range bound {
		for ; name != "." && name != "/"; name = path.Dir(name) {
			if stat, err := top.stat(name); err == nil {
				b.kept[name] = stat
			}
		}
	}
	if len(b.kept) == 0 {
		return b, nil
	}
	// Bound names that are one file in the archive must be one file here, and the other way round.
	savedAs := map[inode]string{}
	boundAs := map[string]inode{}
	err := scan(ctx, archive, Volume, func(e *entry) {
		stat, isKept := b.kept[e.name]
		if !isKept {
			return
		}
		file := e.name
		if e.kind == tar.TypeLink {
			file = e.target
		}
		otherFile, isInodeTaken := savedAs[inodeOf(&stat)]
		otherInode, isFileTaken := boundAs[file]
		if fileTypeOf(&stat) != e.fileType() || isInodeTaken && otherFile != file || isFileTaken && otherInode != inodeOf(&stat) {
			b.conflicts = append(b.conflicts, e.name)
			return
		}
		savedAs[inodeOf(&stat)] = file
		boundAs[file] = inodeOf(&stat)
		if file != e.name && !isFileTaken {
			b.aliases[file] = e.name
		}
	})
	return b, err
}

func (b *binds) has(name string) bool {
	_, ok := b.kept[name]
	return ok
}

func (b *binds) check() error {
	if len(b.conflicts) == 0 {
		return nil
	}
	return fmt.Errorf("%q %w, and the saved pod had another kind of file or other hard links there", b.conflicts[0], ErrBound)
}
