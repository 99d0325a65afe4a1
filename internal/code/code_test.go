package code_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/record"
)

// A declared code is a constant of this package, with what its comment says.
type declared struct{ group, code, meaning string }

func declaredCodes(t *testing.T) []declared {
	t.Helper()
	names, _ := filepath.Glob("*.go") // the pattern is valid
	var all []declared
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			group, ok := decl.(*ast.GenDecl)
			if !ok || group.Tok != token.CONST || strings.HasSuffix(name, "_test.go") {
				continue
			}
			for _, spec := range group.Specs {
				value := spec.(*ast.ValueSpec)
				text, _ := strconv.Unquote(value.Values[0].(*ast.BasicLit).Value)
				meaning := regexp.MustCompile(`^\w+ (means that )?`).ReplaceAllString(oneLine(value.Doc), "")
				if meaning == "" {
					t.Fatalf("%s has no comment", text)
				}
				all = append(all, declared{oneLine(group.Doc), text, strings.ToUpper(meaning[:1]) + meaning[1:]})
			}
		}
	}
	return all
}

func oneLine(doc *ast.CommentGroup) string { return strings.Join(strings.Fields(doc.Text()), " ") }

func TestCodesAreUniqueAndStay(t *testing.T) {
	var codes []string
	for _, d := range declaredCodes(t) {
		if slices.Contains(codes, d.code) {
			t.Errorf("%s is declared twice", d.code)
		}
		codes = append(codes, d.code)
	}
	record.Check(t, "../../api/codes.txt", codes)
}

// The manual's tables are written from the comments, with KEELSON_RECORD=1.
func TestTheManualListsEveryCode(t *testing.T) {
	const file = "../../docs/codes.md"
	manual, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(manual), "\n## ")
	want, group := intro, ""
	for _, d := range declaredCodes(t) {
		if d.group != group {
			group = d.group
			want += fmt.Sprintf("\n## %s\n\n| Code | Meaning | Option |\n|---|---|---|\n", strings.TrimSuffix(group, "."))
		}
		option := code.OptionOf(keelson.Code(d.code))
		if option != "" {
			option = "`" + option + "` "
		}
		want += fmt.Sprintf("| `%s` | %s | %s|\n", d.code, d.meaning, option)
	}
	if os.Getenv("KEELSON_RECORD") == "1" {
		if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(manual) != want {
		t.Errorf("%s is out of date: run this test with KEELSON_RECORD=1", file)
	}
}

func TestEveryOptionIsAFieldOfTheAPI(t *testing.T) {
	api, err := os.ReadFile("../../api/go.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range declaredCodes(t) {
		if option := code.OptionOf(keelson.Code(d.code)); option != "" && !strings.Contains(string(api), "\n"+option+" field ") {
			t.Errorf("%s names %s, which is no field", d.code, option)
		}
	}
}
