//go:build release

package release

import (
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// source is the product's code in one tree, type-checked, without its tests.
type source struct {
	packages map[string]*types.Package
	files    []*ast.File
	info     *types.Info
	// dependencies imports the packages of other modules from the build cache.
	dependencies types.Importer
}

// Import prefers the packages that were read from source, so that a field or function is one object everywhere.
func (s *source) Import(path string) (*types.Package, error) {
	if pkg, ok := s.packages[path]; ok {
		return pkg, nil
	}
	return s.dependencies.Import(path)
}

func loadSource(t *testing.T, dir string) *source {
	positions := token.NewFileSet()
	exportFiles := map[string]string{}
	s := &source{
		packages: map[string]*types.Package{},
		info: &types.Info{
			Types: map[ast.Expr]types.TypeAndValue{},
			Defs:  map[*ast.Ident]types.Object{},
			Uses:  map[*ast.Ident]types.Object{},
		},
		dependencies: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) }),
	}
	// go list names each package after those that it imports.
	list := json.NewDecoder(strings.NewReader(run(t, dir, "go", "list", "-buildvcs=false", "-deps", "-export", "-json=ImportPath,Dir,GoFiles,Export", "./...")))
	for list.More() {
		var listed struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
		}
		require.NoError(t, list.Decode(&listed))
		exportFiles[listed.ImportPath] = listed.Export
		if !strings.HasPrefix(listed.ImportPath, module+"/") || strings.HasPrefix(listed.ImportPath, module+"/test/") {
			continue
		}
		var files []*ast.File
		for _, name := range listed.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			files = append(files, file)
		}
		pkg, err := (&types.Config{Importer: s}).Check(listed.ImportPath, positions, files, s.info)
		require.NoError(t, err)
		s.packages[listed.ImportPath] = pkg
		s.files = append(s.files, files...)
	}
	return s
}

// inspect visits all but the declarations of constants, so that a constant counts only where it is used.
func (s *source) inspect(visit func(ast.Node)) {
	for _, file := range s.files {
		ast.Inspect(file, func(n ast.Node) bool {
			if declaration, ok := n.(*ast.GenDecl); ok && declaration.Tok == token.CONST {
				return false
			}
			visit(n)
			return true
		})
	}
}

// constantString returns the value of a node that is a constant string, however it is spelled.
func (s *source) constantString(n ast.Node) (string, bool) {
	expr, _ := n.(ast.Expr)
	value := s.info.Types[expr].Value
	if value == nil || value.Kind() != constant.String {
		return "", false
	}
	return constant.StringVal(value), true
}

// An annotation's key may be followed by a dot and a container's name.
var annotationKey = regexp.MustCompile(`^(cri-shim/[a-z]+(?:-[a-z]+)*)\.?$`)

// annotations lists the keys that the code uses.
func (s *source) annotations() []string {
	items := map[string]bool{}
	s.inspect(func(n ast.Node) {
		value, _ := s.constantString(n)
		if match := annotationKey.FindStringSubmatch(value); match != nil {
			items["annotation "+match[1]] = true
		}
	})
	return slices.Sorted(maps.Keys(items))
}
