package inventory_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/keelson/keelson/inventory"
)

func TestVariableFiles(t *testing.T) {
	inv := load(t, "[g]\nh x=inline y=inline\n[g:vars]\nz=inline\n",
		"group_vars/all.yml", "z: all\nm: {a: 1}\nn: 1\n",
		"group_vars/g/10.yml", "order: 10\nx: group\n",
		"group_vars/g/9.yml", "order: 9\nm: {b: 2}\nn:\n",
		"group_vars/g/empty.yml", "---\n",
		"group_vars/g/sub/more", "sub: 1\n",
		"group_vars/g/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3131\n",
		"group_vars/g/skipped.d/more", "[",
		"group_vars/g/notes.txt", "[",
		"group_vars/g/.9.yml", "[",
		"group_vars/g.yml", "[",
		"group_vars/unused.yml", "[",
		"host_vars/h.json", `{"y": 1e3}`)
	equal(t, "vars", vars(t, inv, "h"), `{"z":"all","m":{"b":2},"n":null,"order":9,"x":"inline","sub":1,"y":1000.0}`)
	wantWarning(t, inv, "g.yml: this is not read")
	wantWarning(t, inv, "vault.yml: the file is encrypted")

	_, err := inventory.Load(write(t, "h\n", "host_vars/h", "# INI\nip=10.0.0.1\n"), inventory.Options{})
	wantError(t, err, "h:2: variables must be a YAML map")
}

func TestEncryptedFileMayHoldTheAddress(t *testing.T) {
	const vaultFile = "$ANSIBLE_VAULT;1.1;AES256\n3131\n"
	inv := load(t, "[etcd]\nhidden\nshown ansible_host=a ip=10.0.0.1\nplain\n[kube_node]\nworker ansible_host=b\n",
		"host_vars/hidden.yml", vaultFile, "host_vars/shown/vault.yml", vaultFile, "host_vars/worker", vaultFile, "group_vars/all/vault.yml", vaultFile)
	wantError(t, host(t, inv, "hidden").Connection.Err, "hidden.yml: the file is encrypted with Ansible Vault and may hold ansible_host")
	wantError(t, host(t, inv, "hidden").Err, "may hold ip")
	for _, name := range []string{"shown", "plain", "worker"} {
		if h := host(t, inv, name); h.Err != nil || h.Connection.Err != nil {
			t.Errorf("%s is unusable: %v, %v", name, h.Err, h.Connection.Err)
		}
	}
	for _, file := range []string{"host_vars/bastion.yml", "group_vars/bastion.yml"} {
		inv = load(t, "[bastion]\nbastion\n[etcd]\ne1\n", file, vaultFile)
		wantError(t, host(t, inv, "e1").Connection.Err, "may hold ansible_host")
	}
}

func TestDirectory(t *testing.T) {
	dir := filepath.Dir(write(t, "[etcd]\nsecond\nfirst x=2\n",
		"a.yml", "etcd:\n  hosts:\n    first: {x: 1}\n",
		"more/workers.ini", "[kube_node]\nw\n",
		"README.md", "not an inventory", "hosts.bak", "old", "hosts~", "old", ".git/config", "[core]\nold",
		"group_vars/etcd.yml", "y: 3"))
	inv := loadPath(t, dir, inventory.Options{})
	equal(t, "all", inv.Groups["all"], []string{"first", "second", "w"})
	equal(t, "vars", vars(t, inv, "first"), `{"y":3,"x":2}`)

	_, err := inventory.Load(t.TempDir(), inventory.Options{})
	wantError(t, err, "holds no inventory file")
	_, err = inventory.Load(filepath.Dir(write(t, "h", "config.yaml", kubeKeyCluster)), inventory.Options{})
	wantError(t, err, "name the file, not its directory")
}

func TestSymbolicLinks(t *testing.T) {
	link := func(path, name, target string) {
		if err := os.Symlink(target, filepath.Join(filepath.Dir(path), name)); err != nil {
			t.Fatal(err)
		}
	}
	path := write(t, "h", "shared/all/a.yml", "x: 1")
	link(path, "group_vars", "shared")
	equal(t, "vars", vars(t, loadPath(t, path, inventory.Options{}), "h"), `{"x":1}`)

	link(path, "shared/all/loop", ".")
	_, err := inventory.Load(path, inventory.Options{})
	wantError(t, err, "leads back to a directory")

	link(path, "shared/all/gone.yml", "nowhere")
	_, err = inventory.Load(path, inventory.Options{})
	wantError(t, err, "gone.yml: the symbolic link leads nowhere")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	encode := func(e encoding.Encoding) func(string) string {
		return func(s string) string {
			out, err := e.NewEncoder().String(s)
			if err != nil {
				t.Fatal(err)
			}
			return out
		}
	}
	ends := func(end string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", end) }
	}
	saves := map[string]func(string) string{
		"BOM":              encode(unicode.UTF8BOM),
		"UTF-16LE":         encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16BE":         encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"UTF-32":           encode(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)),
		"UTF-32BE":         encode(utf32.UTF32(utf32.BigEndian, utf32.UseBOM)),
		"Windows-1252":     encode(charmap.Windows1252),
		"CRLF":             ends("\r\n"),
		"CR":               ends("\r"),
		"trailing spaces":  ends("  \n"),
		"trailing tabs":    ends("\t\n"),
		"blank lines":      ends("\n \n"),
		"no last newline":  strings.TrimSpace,
		"end-of-file mark": func(s string) string { return s + "\x1a" },
	}
	for _, clean := range []string{
		"# Zürich\n[etcd]\ne1 ip=10.0.0.1\n[all:vars]\nansible_user=ops\n",
		"# Zürich\netcd:\n  hosts:\n    e1:\n      ip: 10.0.0.1\n  vars:\n    ansible_user: ops\n",
		"# Zürich" + kubeKeyCluster,
	} {
		want := load(t, clean)
		for name, save := range saves {
			t.Run(name, func(t *testing.T) {
				got := load(t, save(clean))
				equal(t, "hosts", got.Hosts, want.Hosts)
				equal(t, "listing", listing(t, got, true), listing(t, want, true))
			})
		}
	}
}

func TestEncodingIsNotGuessed(t *testing.T) {
	for name, e := range map[string]encoding.Encoding{
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE": utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM),
		"UTF-32BE": utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
	} {
		t.Run(name, func(t *testing.T) {
			text, err := e.NewEncoder().String("[etcd]\ne1\n")
			if err != nil {
				t.Fatal(err)
			}
			_, err = inventory.Load(write(t, text), inventory.Options{})
			wantError(t, err, "no byte-order mark")
		})
	}
}
