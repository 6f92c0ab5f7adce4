package apirecord

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"reflect"
	"strings"
	"testing"
)

// A describer writes a line for each thing that another package can rely on.
type describer struct {
	pkg   *types.Package
	lines []string
}

func describe(pkg *types.Package) []string {
	d := &describer{pkg: pkg}
	d.add("package %s", pkg.Name())
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			d.object(pkg.Scope().Lookup(name))
		}
	}
	return d.lines
}

func (d *describer) add(format string, args ...any) {
	for i, arg := range args {
		if t, ok := arg.(types.Type); ok {
			args[i] = types.TypeString(t, d.qualify)
		}
	}
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
}

func (d *describer) qualify(other *types.Package) string {
	if other == d.pkg {
		return ""
	}
	return strings.TrimPrefix(other.Path(), module)
}

func (d *describer) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		d.add("const %s %s = %s", o.Name(), o.Type(), o.Val().ExactString())
	case *types.Var:
		d.add("var %s %s", o.Name(), o.Type())
	case *types.Func:
		d.add("func %s%s%s", o.Name(), d.typeParams(o.Signature().TypeParams()), d.signature(o.Signature()))
	case *types.TypeName:
		if named, ok := o.Type().(*types.Named); ok {
			d.named(named)
		} else {
			d.add("type %s = %s", o.Name(), types.Unalias(o.Type()))
		}
	}
}

func (d *describer) named(t *types.Named) {
	name := t.Obj().Name()
	if fields, ok := t.Underlying().(*types.Struct); ok {
		d.add("type %s%s struct", name, d.typeParams(t.TypeParams()))
		d.fields(name, fields)
	} else { // an interface is one line, since one more method breaks those who implement it
		d.add("type %s%s %s", name, d.typeParams(t.TypeParams()), t.Underlying())
	}
	ofValues := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f, star := method.Obj().(*types.Func), "*"; f.Exported() {
			if ofValues.Lookup(d.pkg, f.Name()) != nil {
				star = ""
			}
			d.add("func (%s%s) %s%s", star, name, f.Name(), d.signature(f.Signature()))
		}
	}
}

func (d *describer) fields(name string, s *types.Struct) {
	opaque := true
	for i := range s.NumFields() {
		f := s.Field(i)
		if !f.Exported() {
			continue
		}
		opaque = false
		d.add("type %s struct, %s %s", name, f.Name(), f.Type())
		if f.Embedded() {
			d.add("type %s struct, %s is embedded", name, f.Name())
		}
		if key := reflect.StructTag(s.Tag(i)).Get("json"); key != "" && key != "-" {
			d.add("type %s struct, %s is %q in JSON", name, f.Name(), key)
		}
	}
	// A handle is used by its pointer, so what it holds is free to change.
	isValue := !opaque || types.NewMethodSet(d.pkg.Scope().Lookup(name).Type()).Len() > 0
	if isValue && types.Comparable(s) {
		d.add("type %s struct, comparable", name)
	}
}

// signature leaves out the names of parameters and results, which no caller depends on.
func (d *describer) signature(s *types.Signature) string {
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var all []*types.Var
		for v := range tuple.Variables() {
			all = append(all, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(all...)
	}
	bare := types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	return strings.TrimPrefix(types.TypeString(bare, d.qualify), "func")
}

func (d *describer) typeParams(list *types.TypeParamList) string {
	var all []string
	for p := range list.TypeParams() {
		all = append(all, p.Obj().Name()+" "+types.TypeString(p.Constraint(), d.qualify))
	}
	if all == nil {
		return ""
	}
	return "[" + strings.Join(all, ", ") + "]"
}

func describeSource(t *testing.T, source string) []string {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", "package p;"+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return describe(pkg)
}

func TestJustTheChangesThatBreakAProgramLoseALine(t *testing.T) {
	const before = `
		const A, B uint8 = 1, 2
		var Err error
		type Config struct { Size int "json:\"size\"" }
		type Handle struct { fd int }
		type Doer interface { Do() }
		func (Config) String() string { return "" }
		func (*Handle) Close() {}
		func Open(url string, more ...int) (*Handle, error) { return nil, nil }
		func Sum[T int | uint](T) {}`
	recorded := describeSource(t, before)
	for _, c := range []struct {
		old, with string
		breaks    bool
	}{
		{"url string", "address string", false},
		{"fd int", "fds []int", false},
		{"{ Size", "{ Depth int; Size", false},
		{"var Err", "var Err, Other", false},
		{"= 1, 2", "= 2, 1", true},
		{"uint8", "uint16", true},
		{"var Err", "var Error", true},
		{"{ Size", "{ Data []byte; Size", true},
		{"Size int", "Size int64", true},
		{`\"size`, `\"len`, true},
		{"Do()", "Do(); Undo()", true},
		{"(Config)", "(*Config)", true},
		{"Close()", "close()", true},
		{"...int", "[]int", true},
		{"int | uint", "int", true},
	} {
		now := describeSource(t, strings.Replace(before, c.old, c.with, 1))
		if lost := without(recorded, now); (lost != nil) != c.breaks {
			t.Errorf("%q in place of %q loses the lines %q of %q", c.with, c.old, lost, recorded)
		}
	}
}
