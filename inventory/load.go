package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson/keelson/inventory/internal/ansible"
	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/kubekey"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// Options are settings from outside the file. As with Ansible's flags, a
// value in the file wins. An option applies to the hosts for which the file gives
// none, or gives a vault value or a template.
type Options struct {
	// User is the login name.
	User string
	// KeyFile is the path of a private key, for the jump hosts too.
	KeyFile string
	// Password is the login password.
	Password Secret
	// Jump names the hosts to go through, as ssh's -J does:
	// [user@]host[:port], separated by commas, the nearest first.
	Jump string
	// Sudo runs commands through sudo.
	Sudo bool
	// SudoUser is the user that sudo runs commands as.
	SudoUser string
	// SudoPassword answers sudo's prompt. It does not turn sudo on.
	SudoPassword Secret
	// KubeKeyConfig is the path of KubeKey 4's Config, for its settings for etcd, if
	// that is not in the inventory's own file or directory.
	KubeKeyConfig string
}

// Load reads an inventory and recognizes its format by its content:
//
//   - an Ansible inventory in INI, YAML or JSON, or a directory of them, with the
//     group_vars and host_vars that belong to it;
//   - what ansible-inventory --list prints;
//   - a KubeKey Cluster or Inventory.
//
// Roles and addresses follow the conventions of Kubespray, openshift-ansible 3
// and KubeKey. The etcd members come first in Hosts, in the order of their group.
//
// Load runs nothing. Where a setting is a vault value, or a template that does more
// than join the inventory's own variables, it sets [Host.Err] or [Connection.Err]. A mistake in the files is
// an error that gives file, line and cause; a likely mistake is one of the
// [Inventory.Warnings]. The result passes [Inventory.Validate] unless it has no hosts.
func Load(path string, opts Options) (*Inventory, error) {
	if path == "" {
		return nil, errors.New("no inventory is given")
	}
	l, err := newLoader(opts)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("reading the inventory: %w", err)
	}
	paths, dir := []string{path}, filepath.Dir(path)
	if info.IsDir() {
		dir = path
		paths, err = ansible.Sources(&l.reader, dir)
		if err != nil {
			return nil, err
		}
		if len(paths) == 0 {
			return nil, fmt.Errorf("%s: the directory holds no inventory file", dir)
		}
	}
	l.dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := l.readAll(paths, info.IsDir()); err != nil {
		return nil, err
	}
	if l.kubekey == nil {
		l.varFiles, err = ansible.FindVarFiles(&l.reader, dir)
		if err != nil {
			return nil, err
		}
	}
	return l.finish(source.In(path))
}

// A loader holds the state of one Load.
type loader struct {
	opts     Options
	jump     []Connection // opts.Jump, parsed
	reader   source.Reader
	graph    *ansible.Graph
	varFiles *ansible.VarFiles
	kubekey  *kubekey.File // if set, the graph is not used
	// manifests are the documents of KubeKey's files.
	manifests []value.Field
	dir       string
}

func newLoader(opts Options) (*loader, error) {
	l := &loader{opts: opts, varFiles: &ansible.VarFiles{}}
	l.graph = ansible.NewGraph(&l.reader)
	var err error
	l.jump, err = parseJump(opts.Jump, opts.KeyFile)
	if err != nil {
		return nil, err
	}
	return l, Connection{User: opts.User, KeyFile: opts.KeyFile, SudoUser: opts.SudoUser, SudoPassword: opts.SudoPassword, Jump: l.jump}.check(0)
}

// readAll reads the file that was named, or those that were found in a directory.
func (l *loader) readAll(paths []string, found bool) error {
	var others []string
	for _, p := range paths {
		text, err := l.reader.Text(p)
		known := ansible.LooksLikeInventory(p, text)
		if found && !known && !errors.Is(err, fs.ErrPermission) {
			l.reader.Warnf(source.In(p), "this does not look like an inventory, and is not read")
			continue
		}
		if err != nil {
			return err
		}
		before := len(l.manifests)
		err = l.read(source.In(p), text)
		switch {
		case err != nil && !known:
			return source.In(p).Errorf("this is not an inventory of Ansible or KubeKey")
		case err != nil:
			return err
		case len(l.manifests) == before:
			others = append(others, p)
		}
	}
	return l.readKubeKey(others)
}

// readKubeKey reads the manifests, if there are any. others are the files in other formats.
func (l *loader) readKubeKey(others []string) error {
	switch {
	case len(l.manifests) == 0 && l.opts.KubeKeyConfig != "":
		return fmt.Errorf("%s: a KubeKey Config is given, but the inventory is not KubeKey's", l.opts.KubeKeyConfig)
	case len(l.manifests) == 0:
		return nil
	case len(others) > 0:
		return l.manifests[0].Pos.Errorf("a KubeKey file cannot be combined with %s; name the file, not its directory", others[0])
	}
	if path := l.opts.KubeKeyConfig; path != "" {
		text, err := l.reader.Text(path)
		if err != nil {
			return err
		}
		docs, err := value.Documents(&l.reader, source.In(path), text)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(docs, kubekey.IsConfig) {
			return source.In(path).Errorf("the file holds no KubeKey Config")
		}
		l.manifests = append(l.manifests, docs...)
	}
	var err error
	l.kubekey, err = kubekey.Read(&l.reader, l.manifests)
	return err
}

// read hands one file to its reader.
func (l *loader) read(file source.Pos, text string) error {
	switch {
	case strings.HasPrefix(text, "#!/"), strings.HasPrefix(text, "#! /"):
		return file.Errorf("this is a script, and scripts are not run; save what `ansible-inventory -i %s --list` prints and use that", file)
	case strings.HasPrefix(text, "```"):
		return file.At(1).Errorf("this is a Markdown fence; remove it and the one at the end")
	case ansible.IsVault(text):
		return file.Errorf("the file is encrypted with Ansible Vault; use what `ansible-inventory -i %s --list --ask-vault-pass` prints", file)
	case filepath.Ext(*file.File) == ".toml":
		return file.Errorf("TOML is not read; save what `ansible-inventory -i %s --list` prints and use that", file)
	case !ansible.IsYAML(text):
		return l.graph.ReadINI(file, text)
	}
	docs, err := value.Documents(&l.reader, file, text)
	switch {
	case err != nil || len(docs) == 0:
		return err
	case kubekey.IsManifest(docs):
		l.manifests = append(l.manifests, docs...)
		return nil
	case len(docs) > 1:
		return docs[1].Pos.Errorf(`a second YAML document starts here; remove the "---" above it`)
	}
	return l.graph.ReadYAML(docs[0])
}

// finish gives meaning to what was read.
func (l *loader) finish(where source.Pos) (*Inventory, error) {
	written, effective, d, err := l.resolve()
	if err != nil {
		return nil, err
	}
	inv := &Inventory{Groups: make(map[string][]string, len(written.Groups)), declared: written}
	for _, g := range written.Groups {
		inv.Groups[g.Name] = g.Hosts
	}
	inv.Hosts, err = l.hosts(effective, d, inv.Groups)
	if err != nil {
		return nil, err
	}
	if len(inv.Hosts) > 0 {
		if err := inv.Validate(); err != nil {
			return nil, where.Errorf("%w", err)
		}
	}
	warnOfMistakes(&l.reader, where, inv, d)
	inv.Warnings = l.reader.Warnings()
	return inv, nil
}

// resolve returns the inventory as it is written, and as its installer sees it:
// Kubespray adds hosts to further groups while it runs, and their variables
// then apply.
func (l *loader) resolve() (written, effective *declared.Inventory, d *dialect, err error) {
	if l.kubekey != nil {
		return l.kubekey.Inventory, l.kubekey.WithEtcd(), kubeKeyDialect(l.kubekey.IsCluster), nil
	}
	written, err = l.graph.Resolve(l.varFiles)
	if err != nil {
		return nil, nil, nil, err
	}
	d = ansibleDialect(written)
	effective, joined := written, false
	for _, g := range written.Groups {
		for _, name := range d.implied[g.Name] {
			if l.graph.HasVars(name, l.varFiles) {
				l.graph.Join(name, g.Hosts)
				joined = true
			}
		}
	}
	if joined {
		effective, err = l.graph.Resolve(l.varFiles)
	}
	return written, effective, d, err
}
