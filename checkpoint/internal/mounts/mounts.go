// Package mounts relates paths inside a container to the mounts of its OCI spec,
// and knows which of those are the pod's own scratch space.
package mounts

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"

	"github.com/cri-shim/cri-shim/internal/fault"
)

// Resolve returns the mount points that symlinks in the root file system move,
// by destination. It resolves them as runc does when it names them to CRIU.
func Resolve(spec *specs.Spec, rootfs string) (map[string]string, error) {
	moved := map[string]string{}
	for _, m := range spec.Mounts {
		full, err := securejoin.SecureJoin(rootfs, m.Destination)
		if err != nil {
			return nil, fmt.Errorf("resolve mount point %q: %w", m.Destination, err)
		}
		point := path.Join("/", strings.TrimPrefix(full, rootfs))
		if point != m.Destination {
			moved[m.Destination] = point
		}
	}
	return moved, nil
}

// Table has a container's mounts by their mount points, with symlinks resolved.
type Table map[string]specs.Mount

// NewTable builds a table, given what Resolve found.
func NewTable(spec *specs.Spec, moved map[string]string) (Table, error) {
	table := Table{}
	for _, m := range spec.Mounts {
		point := cmp.Or(moved[m.Destination], m.Destination)
		// CRIU is told of a bind as mnt[POINT]:SOURCE, so a point with these in
		// its name could end early and name a source of its own.
		if strings.ContainsAny(point, "[]") || IsBind(m) && strings.Contains(m.Source, "]:") {
			return nil, fault.New(codes.FailedPrecondition, "mount %q resolves to %q, which holds a bracket that CRIU reads as a delimiter; mount it elsewhere", m.Destination, point)
		}
		table[point] = m
	}
	return table, nil
}

// Locate returns the mount that holds a path, and the path relative to it. For
// the root file system the mount is the zero value.
func (t Table) Locate(name string) (specs.Mount, string) {
	name = path.Join("/", name)
	for dir := name; dir != "/"; dir = path.Dir(dir) {
		if m, ok := t[dir]; ok {
			return m, path.Join(".", strings.TrimPrefix(name, dir))
		}
	}
	return specs.Mount{}, path.Join(".", name)
}

// IsBind reports whether a mount shows a path of the node.
func IsBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}
