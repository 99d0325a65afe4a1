package keelson_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/keelson/keelson"

// mayImport gives the public packages that each package may depend on, directly
// or through internal ones. The root package is ".".
var mayImport = map[string]string{
	".":                       "",
	"inventory":               "",
	"transport":               "",
	"transport/ssh":           "transport inventory",
	"transport/transporttest": "transport",
	"certs":                   ". transport inventory",
	"certs/cfssl":             ". transport inventory certs",
	"certs/controlplane":      ". transport inventory",
	"etcd":                    ". transport inventory certs etcd/backup",
	"etcd/backup":             ". transport inventory",
	"etcd/backup/s3":          ". transport inventory etcd/backup",
	"etcd/etcdtest":           ". transport inventory certs etcd etcd/backup transport/transporttest",
	"node":                    ". transport inventory",
	"node/nodetest":           ". transport inventory node transport/transporttest",
	"node/kube":               ". transport inventory node",
	"node/doctor":             ". transport inventory certs certs/controlplane etcd etcd/backup node node/kube",
}

// heavy gives the only packages that may compile each heavy dependency.
var heavy = map[string]string{
	"google.golang.org/grpc": "etcd etcd/etcdtest node/doctor",
	"go.etcd.io/":            "etcd etcd/etcdtest node/doctor",
	"k8s.io/":                "node/kube node/doctor",
	"github.com/spf13/":      "node/kube node/doctor",
	"github.com/minio/":      "etcd/backup/s3",
	"filippo.io/age":         "etcd etcd/etcdtest node/doctor",
	"github.com/prometheus/": "",
	"testing":                "transport/transporttest etcd/etcdtest node/nodetest",
}

func relative(pkg string) (string, bool) {
	rest, ours := strings.CutPrefix(pkg, module)
	if rest == "" {
		return ".", ours
	}
	return strings.TrimPrefix(rest, "/"), ours
}

func isInternal(pkg string) bool { return slices.Contains(strings.Split(pkg, "/"), "internal") }

func TestImportRules(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	seen := 0
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(line, "|")
		pkg, _ := relative(fields[0])
		allowed, known := mayImport[pkg]
		switch {
		case isInternal(pkg):
		case strings.HasPrefix(pkg, "examples/"):
			checkExample(t, pkg, strings.Fields(fields[1]))
		case !known:
			t.Errorf("the public package %s has no import rule", pkg)
		default:
			seen++
			checkLibrary(t, pkg, strings.Fields(allowed), strings.Fields(fields[2]))
		}
	}
	if seen != len(mayImport) {
		t.Errorf("found %d of the %d public packages", seen, len(mayImport))
	}
}

func checkLibrary(t *testing.T, pkg string, allowed, deps []string) {
	t.Helper()
	for _, dep := range deps {
		if name, ours := relative(dep); ours && !isInternal(name) && !slices.Contains(allowed, name) {
			t.Errorf("%s depends on %s", pkg, name)
		}
		for prefix, users := range heavy {
			if strings.HasPrefix(dep, prefix) && !slices.Contains(strings.Fields(users), pkg) {
				t.Errorf("%s compiles %s", pkg, dep)
			}
		}
	}
}

// checkExample holds the examples to the public API.
func checkExample(t *testing.T, pkg string, imports []string) {
	t.Helper()
	for _, dep := range imports {
		if name, ours := relative(dep); ours && isInternal(name) {
			t.Errorf("%s imports %s", pkg, name)
		}
	}
}
