package compat

import (
	"path"
	"slices"
	"strings"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/mnt"
)

// mountTree is a saved mount table, arranged as CRIU rebuilds it: by the IDs of the
// parents, and not by the order of the entries.
type mountTree struct {
	root     *mnt.MntEntry
	byID     map[uint32]*mnt.MntEntry
	children map[mountPlace]*mnt.MntEntry
}

type mountPlace struct {
	parentID uint32
	point    string
}

func newMountTree(saved []*mnt.MntEntry) (*mountTree, error) {
	malformed := mismatch("the saved mount table is malformed")
	tree := &mountTree{byID: map[uint32]*mnt.MntEntry{}, children: map[mountPlace]*mnt.MntEntry{}}
	for _, m := range saved {
		if tree.byID[m.GetMntId()] != nil {
			return nil, malformed
		}
		tree.byID[m.GetMntId()] = m
	}
	for _, m := range saved {
		if tree.parent(m) == nil {
			if tree.root != nil {
				return nil, malformed
			}
			tree.root = m
			continue
		}
		place := mountPlace{parentID: m.GetParentMntId(), point: m.GetMountpoint()}
		if tree.children[place] != nil {
			return nil, malformed
		}
		tree.children[place] = m
	}
	if tree.root.GetMountpoint() != "/" {
		return nil, malformed
	}
	return tree, nil
}

// VisibleMounts returns the saved mounts that no other hides.
func VisibleMounts(saved []*mnt.MntEntry) ([]*mnt.MntEntry, error) {
	tree, err := newMountTree(saved)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(saved), func(m *mnt.MntEntry) bool { return tree.visibleAt(m.GetMountpoint()) != m }), nil
}

// parent returns nil for the root.
func (t *mountTree) parent(m *mnt.MntEntry) *mnt.MntEntry {
	if m.GetParentMntId() == m.GetMntId() {
		return nil
	}
	return t.byID[m.GetParentMntId()]
}

// visibleAt returns the mount that a process reaches at a path. It walks the path as
// the kernel does, so a mount is hidden by one on top of it or of any folder above it.
func (t *mountTree) visibleAt(name string) *mnt.MntEntry {
	visible := t.root
	point := "/"
	for part := range strings.SplitSeq(name, "/") {
		point = path.Join(point, part)
		for {
			above := t.children[mountPlace{parentID: visible.GetMntId(), point: point}]
			if above == nil {
				break
			}
			visible = above
		}
	}
	return visible
}
