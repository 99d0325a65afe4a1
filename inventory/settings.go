package inventory

import (
	"slices"

	"github.com/keelson/keelson/inventory/internal/ansible"
	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// A setting is something that Keelson takes from a host's variables.
type setting int

const (
	connector setting = iota
	sshAddress
	sshPort
	sshUser
	sshPassword
	sshKeyFile
	sshKey
	sshTimeout
	sshArgs
	commonArgs
	extraArgs
	become
	becomeMethod
	sudoProgram
	sudoUser
	sudoPassword
	address
	accessAddress
	address6
	accessAddress6
	ipv4Stack
	memberName
	dnsName
	altNames
	altAddresses
	numSettings
)

// variables are those that have a meaning, by name. The aliases of a setting are
// separate variables, each with its own precedence.
type variables map[string]*value.Field

// A settingsFilter picks the settings out of hosts' variables. It filters a layer
// once, however many hosts share it.
type settingsFilter struct {
	reader     *source.Reader
	dialect    *dialect
	hasMeaning map[string]bool // false for a name that was seen and means nothing
	filtered   map[layerID]variables
	// dir is the inventory's directory, for templates.
	dir string
}

type layerID struct {
	first  *value.Field
	length int
}

func newSettingsFilter(r *source.Reader, d *dialect, dir string) *settingsFilter {
	return &settingsFilter{r, d, setOf(append(slices.Concat(d.variables[:]...), d.etcdOrder...)), map[layerID]variables{}, dir}
}

// lookup gathers a host's settings. A shared value is checked again for each
// host, so a large one is charged each time.
func (s *settingsFilter) lookup(h *declared.Host) (lookup, error) {
	l := lookup{variables: variables{}, reader: s.reader, dialect: s.dialect, vaultFile: h.VaultFile}
	cost := 0
	for _, layer := range h.Layers {
		id := layerID{&layer[0], len(layer)}
		if s.filtered[id] == nil {
			s.filtered[id] = s.filter(layer)
		}
		for name, f := range s.filtered[id] {
			l.variables[name] = f
			cost += costOf(f.Value)
		}
	}
	if !s.dialect.kubeKey {
		scope := ansible.NewScope(h, s.dir)
		for name, f := range l.variables {
			l.variables[name] = scope.Resolve(f)
		}
		cost += scope.Cost()
	}
	return l, s.reader.Spend(h.Pos, cost)
}

// costOf returns the number of entries that a value counts as.
func costOf(v value.Value) int {
	size := len(v.Text)
	for _, item := range v.Fields {
		size += len(item.Value.Text)
	}
	return len(v.Fields) + size/512
}

func (s *settingsFilter) filter(layer []value.Field) variables {
	found := variables{}
	s.addAll(found, "", layer)
	return found
}

// addAll adds the fields under a prefix. KubeKey keeps its settings in maps.
func (s *settingsFilter) addAll(found variables, prefix string, fields []value.Field) {
	warnOfSplitValues(s.reader, fields)
	for _, f := range fields {
		f.Key = prefix + f.Key
		holdsSettings := f.Key == "connector" || f.Key == "etcd" || f.Key == "etcd.env"
		if holdsSettings && s.dialect.kubeKey {
			s.addAll(found, f.Key+".", f.Value.Fields)
		} else {
			s.add(found, f)
		}
	}
}

// maxSpellChecks bounds the variable names that are compared with the known ones.
const maxSpellChecks = 10_000

// add puts f among the found if it is a setting, in place of any earlier value.
func (s *settingsFilter) add(found variables, field value.Field) {
	hasMeaning, seen := s.hasMeaning[field.Key]
	if !seen && len(s.hasMeaning) < maxSpellChecks {
		s.hasMeaning[field.Key] = false
		warnOfUnusedVariable(s.reader, s.dialect, field)
	}
	if !hasMeaning {
		return
	}
	f := new(field)
	isAddress := slices.Contains(s.dialect.variables[sshAddress], f.Key) || slices.Contains(s.dialect.variables[address], f.Key)
	if old := found[f.Key]; isAddress && old != nil && old.Value.Text != f.Value.Text {
		s.reader.Warnf(f.Pos, "%s replaces the different one at %s; is one name used for two machines?", f.Key, old.Pos)
	}
	found[f.Key] = f
}
