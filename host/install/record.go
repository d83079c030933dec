package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cri-shim/cri-shim/host/settings"
	"github.com/cri-shim/cri-shim/internal/statefile"
	"github.com/cri-shim/cri-shim/runtime"
)

const (
	// recordPath is not in the state directory, since an installation may move that.
	recordPath = "/var/lib/cri-shim-install.json"
	// originalSuffix names an operator's file that an installation has replaced. Uninstalling puts it back.
	originalSuffix = ".before-cri-shim-install"
)

var recordFile = statefile.Format[record]{Version: 1, Durable: true}

// record is of the last installation.
type record struct {
	Layout layout `json:"layout"`
	Binary string `json:"binary"`
	Listen string `json:"listen"`
	// Files are those that it wrote, and that uninstalling removes.
	Files []file `json:"files"`
}

// readRecord returns the zero record if there has been no installation.
func readRecord() (record, error) {
	r, err := recordFile.Read(recordPath)
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, nil
	}
	return r, err
}

// asFile makes the record a part of the transaction, so that it is rolled back with the rest.
func (r record) asFile() (file, error) {
	content, err := recordFile.Encode(r)
	return file{Path: recordPath, Role: forNoUnit, content: content, mode: 0o600}, err
}

// changesTo returns what must be written and removed for the node to have the wanted files.
func (n *node) changesTo(wanted []file, binary string) (changes []file, _ error) {
	if n.installed.Binary != "" && n.installed.Binary != binary && len(runtime.ContainersOnTwins()) > 0 {
		return nil, fmt.Errorf("restored pods run with %s, so cri-shim cannot move to %s; keep the prefix, or delete those pods first", n.installed.Binary, binary)
	}
	next := record{Layout: n.layout, Binary: binary, Listen: n.Settings.Listen}
	for _, f := range wanted {
		wasOwned := hasPath(n.installed.Files, f.Path)
		if wasOwned || !f.isOperators {
			next.Files = append(next.Files, f)
		}
		if !wasOwned && !f.isOperators && isOperatorsData(f) && exists(f.Path) {
			original, err := copyOf(f.Path, f.Path+originalSuffix, forNoUnit)
			if err != nil {
				return nil, err
			}
			changes = append(changes, original)
		}
		changes = append(changes, f)
	}
	for _, old := range n.installed.Files {
		if hasPath(wanted, old.Path) {
			continue
		}
		if n.isLeftAlone(old, binary) {
			next.Files = append(next.Files, old)
			continue
		}
		removal, err := removalOf(old)
		if err != nil {
			return nil, err
		}
		changes = append(changes, removal...)
	}
	slices.SortFunc(next.Files, func(a, b file) int { return strings.Compare(a.Path, b.Path) })
	record, err := next.asFile()
	return slices.DeleteFunc(append(changes, record), file.isInPlace), err
}

// isLeftAlone is for a file that the last installation copied from a source which this one was not given.
func (n *node) isLeftAlone(old file, binary string) bool {
	own, _ := os.Executable() // wantedFiles has had it.
	isProgram := old.Path == binary || strings.HasPrefix(old.Path, filepath.Join(prefixOf(binary), criuDir))
	isKey := filepath.Dir(old.Path) == n.Settings.WarmStarts.Remote.KeysDir
	return isProgram && own == binary || isKey && n.KeysDir == ""
}

// isOperatorsData reports whether an earlier file at that path could not be had again: the settings and the keys.
func isOperatorsData(f file) bool {
	return f.Path == settings.DefaultFile || slices.Contains(keyFiles, filepath.Base(f.Path))
}

func copyOf(from, to string, role role) (file, error) {
	content, err := os.ReadFile(from)
	return file{Path: to, Role: role, content: content, mode: 0o600}, err
}

// removalOf puts back the operator's file, if f has replaced one.
func removalOf(f file) ([]file, error) {
	original := f.Path + originalSuffix
	if !exists(original) {
		return []file{{Path: f.Path, Role: f.Role, isRemoved: true}}, nil
	}
	restored, err := copyOf(original, f.Path, f.Role)
	return []file{restored, {Path: original, Role: forNoUnit, isRemoved: true}}, err
}
