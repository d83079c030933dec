//go:build release

package release

import (
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// labelValues lists the constant strings that can reach each metric as a label's
// value. A daemon shows a value only once its event has happened, so these come from the source.
func (s *source) labelValues(metrics []metric) []string {
	flow := newFlow(s)
	items := map[string]bool{}
	s.inspect(func(n ast.Node) {
		call, isCall := n.(*ast.CallExpr)
		if !isCall {
			return
		}
		method, isMethod := call.Fun.(*ast.SelectorExpr)
		if !isMethod || method.Sel.Name != "WithLabelValues" && method.Sel.Name != "With" {
			return
		}
		// The metric's name is among the strings that its constructor was given.
		given := flow.constants(method.X)
		for _, m := range metrics {
			if !given[m.name] && !given[strings.TrimPrefix(m.name, "cri_shim_")] {
				continue
			}
			for value := range flow.constants(call.Args...) {
				items[fmt.Sprintf("label value %q of %s", value, m.name)] = true
			}
		}
	})
	return slices.Sorted(maps.Keys(items))
}

// flow knows the expressions that each variable, field, parameter and function
// result is ever given. It ignores the order of statements and tells no two values
// of one struct type apart.
type flow struct {
	*source
	inputs map[types.Object][]ast.Expr
	// enums has the uses of the constants of each named string type.
	enums map[*types.TypeName][]ast.Expr
	// methods has the name in each declaration of a method, to resolve calls through an interface.
	methods []*ast.Ident
}

func newFlow(s *source) *flow {
	f := &flow{source: s, inputs: map[types.Object][]ast.Expr{}, enums: map[*types.TypeName][]ast.Expr{}}
	s.inspect(func(n ast.Node) {
		if _, isConstant := s.constantString(n); isConstant {
			f.recordEnum(n.(ast.Expr))
		}
		switch n := n.(type) {
		case *ast.AssignStmt:
			for i, left := range n.Lhs {
				f.record(f.objectOf(left), n.Rhs[min(i, len(n.Rhs)-1)])
			}
		case *ast.ValueSpec:
			for i, value := range n.Values {
				f.record(f.objectOf(n.Names[i]), value)
			}
		case *ast.RangeStmt:
			f.record(f.objectOf(n.Value), n.X)
		case *ast.CompositeLit:
			f.recordFields(n)
		case *ast.FuncDecl:
			f.recordResults(n)
			if n.Recv != nil {
				f.methods = append(f.methods, n.Name)
			}
		}
	})
	// The first pass finds the functions that are passed as arguments, and the second the calls of those.
	for range 2 {
		s.inspect(func(n ast.Node) {
			if call, isCall := n.(*ast.CallExpr); isCall {
				f.recordArguments(call)
			}
		})
	}
	return f
}

func (f *flow) record(object types.Object, values ...ast.Expr) {
	if object != nil {
		f.inputs[object] = append(f.inputs[object], values...)
	}
}

func (f *flow) recordEnum(constant ast.Expr) {
	if named, ok := types.Unalias(f.info.TypeOf(constant)).(*types.Named); ok {
		f.enums[named.Obj()] = append(f.enums[named.Obj()], constant)
	}
}

func (f *flow) recordFields(literal *ast.CompositeLit) {
	structure, isStruct := f.info.TypeOf(literal).Underlying().(*types.Struct)
	for i, element := range literal.Elts {
		if pair, isNamed := element.(*ast.KeyValueExpr); isNamed {
			f.record(f.objectOf(pair.Key), pair.Value)
		} else if isStruct {
			f.record(structure.Field(i), element)
		}
	}
}

func (f *flow) recordArguments(call *ast.CallExpr) {
	for _, callee := range f.callees(call.Fun, map[types.Object]bool{}) {
		parameters := callee.Params()
		for i := 0; i < len(call.Args) && parameters.Len() > 0; i++ {
			f.record(parameters.At(min(i, parameters.Len()-1)), call.Args[i])
		}
	}
}

// callees returns the functions that a call of expr can reach, also through variables and interfaces.
func (f *flow) callees(expr ast.Expr, seen map[types.Object]bool) (found []*types.Signature) {
	if literal, isLiteral := expr.(*ast.FuncLit); isLiteral {
		return []*types.Signature{f.info.TypeOf(literal).(*types.Signature)}
	}
	object := f.objectOf(expr)
	if seen[object] {
		return nil
	}
	seen[object] = true
	var next []ast.Expr
	switch object := object.(type) {
	case *types.Func:
		found = append(found, object.Origin().Signature())
		next = f.implementations(object)
	case *types.Var:
		next = f.inputs[object]
	}
	for _, function := range next {
		found = append(found, f.callees(function, seen)...)
	}
	return found
}

// implementations returns the declared methods that stand behind an interface's method, and none for any other function.
func (f *flow) implementations(method *types.Func) (found []ast.Expr) {
	receiver := method.Signature().Recv()
	if receiver == nil || !types.IsInterface(receiver.Type()) {
		return nil
	}
	for _, name := range f.methods {
		if name.Name == method.Name() && types.Identical(f.info.ObjectOf(name).Type(), method.Type()) {
			found = append(found, name)
		}
	}
	return found
}

func (f *flow) recordResults(function *ast.FuncDecl) {
	ast.Inspect(function, func(n ast.Node) bool {
		if statement, ok := n.(*ast.ReturnStmt); ok {
			f.record(f.objectOf(function.Name), statement.Results...)
		}
		return true
	})
}

// objectOf returns what an expression names, or nil. An element counts as its whole map or slice.
func (f *flow) objectOf(expr ast.Expr) types.Object {
	switch expr := expr.(type) {
	case *ast.Ident:
		return f.info.ObjectOf(expr)
	case *ast.SelectorExpr:
		return f.info.ObjectOf(expr.Sel)
	case *ast.IndexExpr:
		return f.objectOf(expr.X)
	}
	return nil
}

// constants returns the strings that can end up in any of the expressions.
func (f *flow) constants(exprs ...ast.Expr) map[string]bool {
	found := map[string]bool{}
	seen := map[ast.Expr]bool{}
	for pending := slices.Clone(exprs); len(pending) > 0; pending = pending[1:] {
		expr := pending[0]
		if seen[expr] {
			continue
		}
		seen[expr] = true
		if value, isConstant := f.constantString(expr); isConstant {
			found[value] = true
			continue
		}
		pending = append(pending, f.origins(expr)...)
	}
	delete(found, "")
	return found
}

// origins returns the expressions from which one takes its value directly.
func (f *flow) origins(expr ast.Expr) []ast.Expr {
	var origins []ast.Expr
	if named, ok := types.Unalias(f.info.TypeOf(expr)).(*types.Named); ok {
		origins = f.enums[named.Obj()]
	}
	switch expr := expr.(type) {
	case *ast.CompositeLit:
		return expr.Elts
	case *ast.KeyValueExpr:
		return []ast.Expr{expr.Value}
	case *ast.CallExpr:
		if results := f.inputs[f.objectOf(expr.Fun)]; len(results) > 0 {
			return slices.Concat(origins, results)
		}
		// A conversion, or a library's function such as cmp.Or.
		return slices.Concat(origins, expr.Args)
	}
	return slices.Concat(origins, f.inputs[f.objectOf(expr)])
}
