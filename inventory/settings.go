package inventory

import (
	"slices"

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

// maxAliases is the most variables that a dialect has for one setting.
const maxAliases = 3

// settings holds the variables of one host that have a meaning. The aliases of a
// setting are separate variables, each with its own precedence.
type settings [numSettings][maxAliases]*value.Field

// pick returns the strongest alias that is set and not null, or nil.
func (s *settings) pick(which setting) *value.Field {
	for _, f := range slices.Backward(s[which][:]) {
		if f != nil && f.Value.Kind != value.Null {
			return f
		}
	}
	return nil
}

type slot struct {
	setting setting
	alias   int
}

type found struct {
	slot
	field *value.Field
	cost  int // in entries, for each host that has it
}

func newFound(at slot, f *value.Field) found {
	size := len(f.Value.Text)
	for _, item := range f.Value.Fields {
		size += len(item.Value.Text)
	}
	return found{at, f, len(f.Value.Fields) + size/512}
}

// A settingsFilter picks the settings out of hosts' variables. It filters a large layer
// once, however many hosts share it.
type settingsFilter struct {
	reader  *source.Reader
	dialect *dialect
	slots   map[string][]slot // nil for a name that was seen and means nothing
	shared  map[layerID][]found
}

type layerID struct {
	first  *value.Field
	length int
}

func newSettingsFilter(r *source.Reader, d *dialect) *settingsFilter {
	s := &settingsFilter{r, d, map[string][]slot{}, map[layerID][]found{}}
	for which, names := range d.variables {
		for alias, name := range names {
			s.slots[name] = append(s.slots[name], slot{setting(which), alias})
		}
	}
	return s
}

// fill sets dst to the host's settings. A shared value is checked again for each
// host, so a large one is charged each time.
func (s *settingsFilter) fill(dst *settings, h declared.Host) error {
	const small = 8 // a layer that is quicker to filter than to remember
	*dst = settings{}
	var buffer [small]found
	cost := 0
	for _, layer := range h.Layers {
		var fields []found
		if len(layer) <= small && !s.dialect.kubeKey {
			fields = s.filter(buffer[:0], layer)
		} else {
			id, known := layerID{&layer[0], len(layer)}, false
			fields, known = s.shared[id]
			if !known {
				fields = s.filter(nil, layer)
				s.shared[id] = fields
			}
		}
		for _, f := range fields {
			dst[f.setting][f.alias] = f.field
			cost += f.cost
		}
	}
	return s.reader.Spend(h.Pos, cost)
}

func (s *settingsFilter) filter(fields []found, layer []value.Field) []found {
	warnOfSplitValues(s.reader, layer)
	for i := range layer {
		f := &layer[i]
		if f.Key != "connector" || !s.dialect.kubeKey {
			fields = s.add(fields, f)
			continue
		}
		warnOfSplitValues(s.reader, f.Value.Fields)
		for _, inner := range f.Value.Fields {
			inner.Key = "connector." + inner.Key
			fields = s.add(fields, &inner)
		}
	}
	return fields
}

// maxSpellChecks bounds the variable names that are compared with the known ones.
const maxSpellChecks = 10_000

// add appends f if it is a setting, or replaces an earlier value of it.
func (s *settingsFilter) add(fields []found, f *value.Field) []found {
	slots, seen := s.slots[f.Key]
	if !seen && len(s.slots) < maxSpellChecks {
		s.slots[f.Key] = nil
		warnOfMisspeltVariable(s.reader, s.dialect, f)
	}
	for _, at := range slots {
		i := slices.IndexFunc(fields, func(e found) bool { return e.slot == at })
		if i < 0 {
			fields = append(fields, newFound(at, f))
			continue
		}
		old := fields[i].field
		isAddress := at.setting == sshAddress || at.setting == address
		if isAddress && old.Value.Text != f.Value.Text {
			s.reader.Warnf(f.Pos, "%s replaces the different one at %s; is one name used for two machines?", f.Key, old.Pos)
		}
		fields[i] = newFound(at, f)
	}
	return fields
}
