//go:build release

package release

import (
	"fmt"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cri-shim/cri-shim/test/internal/node"
)

func exportGoAPI(t *testing.T, dir string) string {
	file := filepath.Join(t.TempDir(), "api")
	run(t, dir, node.Tool("apidiff", "apidiff"), "-m", "-w", file, module)
	return file
}

func goAPIBreaks(t *testing.T, released, later string) []string {
	return lines(run(t, "", node.Tool("apidiff", "apidiff"), "-m", "-incompatible", released, later))
}

// typeMembers lists the exported fields and methods of the exported types. apidiff
// does not look inside a type that is an alias for one in an internal package.
func (s *source) typeMembers() (items []string) {
	for _, pkg := range s.packages {
		if pkg.Name() == "main" || strings.Contains(pkg.Path()+"/", "/internal/") {
			continue
		}
		for _, name := range pkg.Scope().Names() {
			typeName, isType := pkg.Scope().Lookup(name).(*types.TypeName)
			if !isType || !typeName.Exported() {
				continue
			}
			for _, member := range members(typeName.Type()) {
				if member.Exported() {
					items = append(items, fmt.Sprintf("member %s of %s.%s", member.Name(), strings.TrimPrefix(pkg.Path(), module+"/"), name))
				}
			}
		}
	}
	return items
}

// members returns a type's methods and fields, those of embedded structs too.
func members(of types.Type) (found []types.Object) {
	for _, receiver := range []types.Type{of, types.NewPointer(of)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			found = append(found, method.Obj())
		}
	}
	structure, isStruct := of.Underlying().(*types.Struct)
	if !isStruct {
		return found
	}
	for field := range structure.Fields() {
		found = append(found, field)
		if field.Embedded() {
			found = append(found, members(field.Type())...)
		}
	}
	return found
}
