package etcd_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A source is one non-test file of the package.
type source struct {
	name, text string
	*ast.File
	positions *token.FileSet
}

func sources(t *testing.T) []source {
	t.Helper()
	names, err := filepath.Glob("*.go")
	must(t, err)
	var all []source
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		text, err := os.ReadFile(name)
		must(t, err)
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, name, text, parser.ParseComments)
		must(t, err)
		all = append(all, source{name, string(text), file, positions})
	}
	return all
}

// TestPlannersReadNothing holds every function in a _plan.go file, and every
// method of a view, to its arguments. The work of an op is exempt: it is a
// function of an executor, which a planner only hands over.
func TestPlannersReadNothing(t *testing.T) {
	live := regexp.MustCompile(`^(context\.Context|transport\.Transport|etcdapi\.Client|driver\.(Driver|New)|inspector|executor|job\.Run|time\.(Now|Since|Until)|(os|rand|release)\.\w+|(hostread|disk)\.(Read|Inquire|Local))$`)
	ofView := regexp.MustCompile(`^\*?(view|rotationView|restorePlanner|planBuilder)$`)
	planners := 0
	for _, s := range sources(t) {
		for _, decl := range s.Decls {
			if d, ok := decl.(*ast.GenDecl); ok && d.Tok == token.TYPE && ofView.MatchString(d.Specs[0].(*ast.TypeSpec).Name.Name) {
				refuseLive(t, s, d, live)
			}
			f, ok := decl.(*ast.FuncDecl)
			if ok && (strings.HasSuffix(s.name, "_plan.go") || f.Recv != nil && ofView.MatchString(types.ExprString(f.Recv.List[0].Type))) {
				planners++
				refuseLive(t, s, f, live)
			}
		}
	}
	if planners == 0 {
		t.Fatal("no planner was found")
	}
}

func refuseLive(t *testing.T, s source, decl ast.Decl, live *regexp.Regexp) {
	t.Helper()
	ast.Inspect(decl, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncLit:
			return !strings.Contains(types.ExprString(n.Type), "*executor")
		case *ast.SelectorExpr, *ast.Ident:
			if name := types.ExprString(n.(ast.Expr)); live.MatchString(name) {
				t.Errorf("%s: a planner uses %s", s.positions.Position(n.Pos()), name)
			}
		}
		return true
	})
}

func TestOnlyInnerPackagesKnowEtcdsAPIAndSystemd(t *testing.T) {
	for _, s := range sources(t) {
		for _, spec := range s.Imports {
			if strings.Contains(spec.Path.Value, "grpc") || strings.Contains(spec.Path.Value, "go.etcd.io") {
				t.Errorf("%s imports %s", s.name, spec.Path.Value)
			}
		}
		rest := s.text
		for _, decl := range s.Decls {
			if d, ok := decl.(*ast.GenDecl); ok && declaresPublicNames(d) {
				rest = strings.Replace(rest, s.text[d.Pos()-s.FileStart:d.End()-s.FileStart], "", 1)
			}
		}
		if found := regexp.MustCompile(`(?i).*(systemd|systemctl|\.service").*`).FindString(rest); found != "" {
			t.Errorf("%s mentions systemd: %s", s.name, found)
		}
	}
}

func declaresPublicNames(d *ast.GenDecl) bool {
	switch spec := d.Specs[0].(type) {
	case *ast.TypeSpec:
		return spec.Name.IsExported()
	case *ast.ValueSpec:
		return spec.Names[0].IsExported()
	}
	return false
}
