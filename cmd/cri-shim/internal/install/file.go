package install

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cri-shim/cri-shim/internal/statefile"
)

// role says which unit must be restarted when a file changes.
type role string

const (
	forKubelet    role = "kubelet"
	forContainerd role = "containerd"
	forBinary     role = "binary"
	forDaemon     role = "daemon"
	forSocket     role = "socket"
	// forTwins and forNoUnit need no restart.
	forTwins  role = "twins"
	forNoUnit role = "none"
)

// isNeededByClones reports whether containerd needs such a file to exec in a restored pod, or to stop it.
func (r role) isNeededByClones() bool { return r == forBinary || r == forContainerd || r == forTwins }

// file is one that is to be written or removed.
type file struct {
	Path string `json:"path"`
	Role role   `json:"role"`

	content   []byte
	mode      fs.FileMode
	isRemoved bool
	// isOperators says that it is only edited, and stays when cri-shim is uninstalled.
	isOperators bool
}

func hasRole(files []file, roles ...role) bool {
	return slices.ContainsFunc(files, func(f file) bool { return slices.Contains(roles, f.Role) })
}

func hasPath(files []file, path string) bool {
	return slices.ContainsFunc(files, func(f file) bool { return f.Path == path })
}

func (f file) isInPlace() bool {
	content, err := os.ReadFile(f.Path)
	if f.isRemoved {
		return errors.Is(err, fs.ErrNotExist)
	}
	return err == nil && bytes.Equal(content, f.content)
}

// target is where the content goes. An operator's file may be a link into a tree that a tool manages.
func (f file) target() string {
	if resolved, err := filepath.EvalSymlinks(f.Path); err == nil && f.isOperators {
		return resolved
	}
	return f.Path
}

// apply replaces the file whole, and durably. A process that runs the old binary keeps it.
func (f file) apply() error {
	path := f.target()
	if f.isRemoved {
		return removeFile(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// No reader of drop-ins takes a name with this ending.
	next := path + ".cri-shim-new"
	err := statefile.Replace(next, f.content, true)
	if err == nil {
		err = os.Chmod(next, f.mode)
	}
	if err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		_ = os.Remove(next)
		return err
	}
	return statefile.Sync(filepath.Dir(path))
}

// removeFile also removes the directories of cri-shim's that it leaves empty.
func removeFile(path string) error {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	err = statefile.Sync(filepath.Dir(path))
	removeEmptyParents(path)
	return err
}

func removeEmptyParents(path string) {
	for dir := filepath.Dir(path); strings.Contains(dir, "/cri-shim"); dir = filepath.Dir(dir) {
		_ = os.Remove(dir) // It fails unless the directory is empty.
	}
}
