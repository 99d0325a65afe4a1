package ansible

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// Sources returns the inventory files in a directory, in the order of reading.
func Sources(r *source.Reader, dir string) ([]string, error) {
	return r.Walk(dir, func(name string, isDir bool) bool {
		writtenByKubespray := name == "patches" || name == "artifacts" || name == "credentials"
		if isDir && writtenByKubespray {
			return false
		}
		switch filepath.Ext(name) {
		case ".creds", ".pyc", ".pyo", ".swp", ".bak", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry":
			return false
		}
		return !isScratch(name) && name != "group_vars" && name != "host_vars" && name != "vars_plugins"
	})
}

// inventoryMarks matches what only an inventory, or something that stands for one, has.
var inventoryMarks = regexp.MustCompile(`(?m)^\s*\[[\w.:-]+\]|^\S+[ \t]+\w+=|\b(hosts|children|vars|_meta|plugin)"?\s*:|\bansible_\w+\s*[=:]|\bkubekey\.kubesphere\.io/|\A(#!|\$ANSIBLE_VAULT;)`)

// LooksLikeInventory reports whether a file is one by its name or its content. Any
// other may hold a secret, which an INI reader would take for the name of a host.
func LooksLikeInventory(path, text string) bool {
	base := filepath.Base(path)
	named := filepath.Ext(base) == ".ini" || strings.Contains(base, "hosts") || strings.Contains(base, "inventory")
	return named || inventoryMarks.MatchString(text)
}

func isScratch(name string) bool { return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~") }

// IsVault reports whether a whole file is encrypted.
func IsVault(text string) bool { return strings.HasPrefix(text, "$ANSIBLE_VAULT;") }

// VarFiles are the group_vars and host_vars of an inventory. The zero value has none.
type VarFiles struct {
	groups, hosts varDir
}

// FindVarFiles lists the group_vars and host_vars in dir. A file is opened only
// when a host needs it.
func FindVarFiles(r *source.Reader, dir string) (*VarFiles, error) {
	var files VarFiles
	return &files, errors.Join(files.groups.list(r, filepath.Join(dir, "group_vars")), files.hosts.list(r, filepath.Join(dir, "host_vars")))
}

type varDir struct {
	reader    *source.Reader
	path      string
	entries   map[string]bool
	vars      map[string][]value.Field // by group or host, once read
	vaultFile map[string]string        // by group or host, a file that is encrypted as a whole
}

func (d *varDir) list(r *source.Reader, path string) error {
	*d = varDir{r, path, map[string]bool{}, map[string][]value.Field{}, map[string]string{}}
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		if _, err := os.Lstat(path); err == nil {
			r.Warnf(source.In(path), "this is not a directory, nor a link to one, so no variables are read from it")
		}
		return nil
	}
	for _, e := range entries {
		d.entries[e.Name()] = true
	}
	return err
}

func varExtensions() []string { return []string{"", ".yml", ".yaml", ".json"} }

// candidates returns the entries for a group or host. Only the first counts.
func (d *varDir) candidates(name string) (found []string) {
	for _, ext := range varExtensions() {
		if d.entries[name+ext] {
			found = append(found, filepath.Join(d.path, name+ext))
		}
	}
	return found
}

func (d *varDir) read(name string) ([]value.Field, error) {
	if vars, done := d.vars[name]; done {
		return vars, nil
	}
	found := d.candidates(name)
	if len(found) == 0 {
		return nil, nil
	}
	for _, hidden := range found[1:] {
		d.reader.Warnf(source.In(hidden), "this is not read, because %s comes first", found[0])
	}
	paths, err := d.reader.Walk(found[0], func(name string, isDir bool) bool {
		ext := filepath.Ext(name)
		return !isScratch(name) && (ext == "" || !isDir && slices.Contains(varExtensions(), ext))
	})
	if err != nil {
		return nil, err
	}
	var vars []value.Field
	for _, path := range paths {
		more, err := d.readFile(name, path)
		if err != nil {
			return nil, err
		}
		vars = append(vars, more...)
	}
	d.vars[name] = value.Unique(vars, nil)
	return d.vars[name], nil
}

func (d *varDir) readFile(name, path string) ([]value.Field, error) {
	text, err := d.reader.Text(path)
	if err != nil {
		return nil, err
	}
	if IsVault(text) {
		d.reader.Warnf(source.In(path), "the file is encrypted with Ansible Vault, so any address or login setting in it is not seen")
		d.vaultFile[name] = path
		return nil, nil
	}
	docs, err := value.Documents(d.reader, source.In(path), text)
	switch {
	case err != nil || len(docs) == 0:
		return nil, err
	case len(docs) > 1:
		return nil, docs[1].Pos.Errorf(`a second YAML document starts here; remove the "---" above it`)
	case docs[0].Value.Kind != value.Map:
		return nil, docs[0].Pos.Errorf(`variables must be a YAML map, written "name: value"`)
	}
	return docs[0].Value.Fields, nil
}
