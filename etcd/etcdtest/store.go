package etcdtest

import (
	"maps"
	"slices"
)

// emptySize is what the database of a new cluster takes.
const emptySize = 20 << 10

// A store is the data that a cluster replicates and a snapshot carries.
type store struct {
	log       []write // by ascending revision
	revision  int64
	compacted int64
	// admins is nil while authentication is off, and otherwise the users with
	// the root role.
	admins []string
	alarms []alarm
}

// A write is one revision of a key.
type write struct {
	revision   int64
	key, value string
	deleted    bool
}

func (w write) size() int64 { return int64(len(w.key) + len(w.value)) }

type alarm struct {
	member uint64
	kind   string // "NOSPACE" or "CORRUPT"
}

// at returns the keys as they were at a revision.
func (s *store) at(revision int64) map[string]write {
	keys := map[string]write{}
	for _, w := range s.log {
		switch {
		case w.revision > revision:
		case w.deleted:
			delete(keys, w.key)
		default:
			keys[w.key] = w
		}
	}
	return keys
}

// span returns the keys that a request's key and range end select, sorted.
func (s *store) span(revision int64, key, end string) []write {
	keys := s.at(revision)
	var found []write
	for _, k := range slices.Sorted(maps.Keys(keys)) {
		if k == key || end != "" && k > key && (k < end || end == "\x00") {
			found = append(found, keys[k])
		}
	}
	return found
}

// compact forgets the history before a revision, and returns the bytes that frees.
func (s *store) compact(revision int64) int64 {
	before, live := s.inUse(), s.at(revision)
	s.log = slices.DeleteFunc(s.log, func(w write) bool { return w.revision <= revision && live[w.key] != w })
	s.compacted = revision
	return before - s.inUse()
}

func (s *store) inUse() int64 {
	size := int64(emptySize)
	for _, w := range s.log {
		size += w.size()
	}
	return size
}

func (s *store) raise(a alarm) {
	if !slices.Contains(s.alarms, a) {
		s.alarms = append(s.alarms, a)
	}
}

func (s *store) alarmed(kind string) bool {
	return slices.ContainsFunc(s.alarms, func(a alarm) bool { return a.kind == kind })
}
