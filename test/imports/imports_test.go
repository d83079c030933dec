// Package imports holds the direction in which the product's packages may import each other.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/cri-shim/cri-shim/"

// mayImport has each top-level folder of the product, and the other folders that it may import. None may import cmd.
var mayImport = map[string][]string{
	"api":         {},
	"internal":    {},
	"systemd":     {"internal"},
	"nri-plugins": {"internal"},
	"runtime":     {"internal"},
	"checkpoint":  {"internal", "runtime"},
	"server":      {"internal", "runtime", "checkpoint"},
	"host":        {"internal", "runtime", "checkpoint", "server", "nri-plugins", "systemd"},
	"cluster":     {"internal", "api", "systemd"},
	"cmd":         {"internal", "runtime", "checkpoint", "server", "nri-plugins", "systemd", "host", "cluster"},
}

// The files are read here, and not by `go list`, so that a change to one makes Go run the test again.
func TestImportsPointOneWay(t *testing.T) {
	root := os.DirFS("../..")
	for folder, allowed := range mayImport {
		require.NoError(t, fs.WalkDir(root, folder, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
			require.NoError(t, err)
			for _, spec := range file.Imports {
				imported, isOwn := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
				target, _, _ := strings.Cut(imported, "/")
				if isOwn && target != folder && !slices.Contains(allowed, target) {
					t.Errorf("%s imports %s, and %s may import only %v", name, imported, folder, allowed)
				}
			}
			return nil
		}))
	}
}

func TestTheDaemonIsFreeOfClientGo(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"cmd/cri-shim").CombinedOutput()
	require.NoError(t, err, "%s", out)
	packages := strings.Fields(string(out))
	require.Contains(t, packages, module+"server")
	require.Empty(t, slices.DeleteFunc(packages, func(p string) bool { return !strings.HasPrefix(p, "k8s.io/client-go") }))
}
