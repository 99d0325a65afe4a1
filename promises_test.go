package keelson_test

import (
	"crypto/sha256"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/record"
)

// Each package tests that it opens its samples in testdata/formats. This test
// sees to it that no sample is changed or dropped.
func TestStoredFormats(t *testing.T) {
	var lines []string
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || !strings.Contains(name, "testdata/formats/") {
			return err
		}
		data, err := os.ReadFile(name)
		lines = append(lines, fmt.Sprintf("%s %x", name, sha256.Sum256(data)))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	record.Check(t, "api/formats.txt", lines)
}

func TestAPI(t *testing.T) {
	args := []string{"list", "-export", "-f", "{{.ImportPath}}={{.Export}}"}
	for pkg := range mayImport {
		args = append(args, "./"+pkg)
	}
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(file) }).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if obj := pkg.Scope().Lookup(name); obj.Exported() {
				for _, promise := range promises(obj) {
					lines = append(lines, pkg.Name()+"."+name+promise)
				}
			}
		}
	}
	record.Check(t, "api/go.txt", lines)
}

// promises lists what a program may rely on about an exported name.
func promises(obj types.Object) []string {
	switch obj := obj.(type) {
	case *types.Const:
		return []string{" const " + describe(obj.Type()) + " = " + obj.Val().ExactString()}
	case *types.Var:
		return []string{" var " + describe(obj.Type())}
	case *types.TypeName:
		return typePromises(obj.Type())
	}
	return []string{" " + describe(obj.Type())}
}

func typePromises(t types.Type) []string {
	var lines []string
	switch under := t.Underlying().(type) {
	case *types.Interface:
		// One line, as a further method would break every implementation.
		var methods []string
		for m := range under.Methods() {
			methods = append(methods, m.Name()+" "+describe(m.Type()))
		}
		return []string{" type interface{" + strings.Join(methods, "; ") + "}"}
	case *types.Struct:
		lines = append(lines, " type struct")
		for i := range under.NumFields() {
			if f := under.Field(i); f.Exported() {
				lines = append(lines, strings.TrimSpace("."+f.Name()+" field "+describe(f.Type())+" "+under.Tag(i)))
			}
		}
	default:
		lines = append(lines, " type "+describe(under))
	}
	for kind, receiver := range map[string]types.Type{" value method ": t, " method ": types.NewPointer(t)} {
		for m := range types.NewMethodSet(receiver).Methods() {
			if m.Obj().Exported() {
				lines = append(lines, "."+m.Obj().Name()+kind+describe(m.Type()))
			}
		}
	}
	return lines
}

// describe prints a type. It leaves out a function's parameter names, which may change.
func describe(t types.Type) string {
	if sig, ok := t.(*types.Signature); ok {
		unnamed := func(list *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range list.Variables() {
				vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(vars...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(sig.Params()), unnamed(sig.Results()), sig.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}
