// Package hostread asks a host many questions with one command, and keeps the
// answers by question.
package hostread

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson/transport"
)

// Answers holds what a host said to each query.
type Answers map[transport.Query]transport.Info

// About returns an answer, or the zero value if it was not asked for.
func (a Answers) About(want transport.Want, name string) transport.Info {
	return a[transport.Query{Want: want, Name: name}]
}

// Add appends a query for each name that is neither empty nor in the list already.
func Add(queries []transport.Query, want transport.Want, names ...string) []transport.Query {
	for _, name := range names {
		q := transport.Query{Want: want, Name: name}
		if name != "" && !slices.Contains(queries, q) {
			queries = append(queries, q)
		}
	}
	return queries
}

// Read asks a host. A file or unit that cannot be read is an error: it is
// unknown, which must never pass for absent.
func Read(ctx context.Context, tr transport.Transport, host string, queries ...transport.Query) (Answers, error) {
	required := func(q transport.Query) bool { return q.Name != "" && q.Want != transport.Processes }
	a := Answers{}
	err := a.read(ctx, tr, host, queries, required)
	if err != nil {
		return nil, err
	}
	return a, nil
}

func (a Answers) read(ctx context.Context, tr transport.Transport, host string, queries []transport.Query, required func(transport.Query) bool) error {
	infos, err := tr.Read(ctx, host, queries...)
	if err != nil {
		return err
	}
	if len(infos) != len(queries) {
		return fmt.Errorf("%s: the transport gave %d answers to %d queries", host, len(infos), len(queries))
	}
	for i, q := range queries {
		if infos[i].Err != nil && required(q) {
			return fmt.Errorf("%s: read %s: %w", host, q.Name, infos[i].Err)
		}
		a[q] = infos[i]
	}
	return nil
}

// An Inquiry serves code whose next query depends on an answer, as a unit names
// an environment file and that names a CA file.
type Inquiry struct {
	known Answers
	open  []transport.Query
}

// About returns an answer, or the zero value until the next round.
func (s *Inquiry) About(want transport.Want, name string) transport.Info {
	info, answered := s.known[transport.Query{Want: want, Name: name}]
	if !answered {
		s.open = Add(s.open, want, name)
	}
	return info
}

// Text returns the content of a file, which is empty if it cannot be read.
func (s *Inquiry) Text(name string) string { return string(s.About(transport.Contents, name).Data) }

// Inquire runs look until it has all its answers, with one command for each round.
func Inquire(ctx context.Context, tr transport.Transport, host string, look func(*Inquiry)) error {
	const maxRounds = 10
	required := func(q transport.Query) bool { return q.Want == transport.UnitState }
	s := &Inquiry{known: Answers{}}
	for range maxRounds {
		look(s)
		if len(s.open) == 0 {
			return nil
		}
		err := s.known.read(ctx, tr, host, s.open, required)
		if err != nil {
			return err
		}
		s.open = nil
	}
	return fmt.Errorf("%s: its units and scripts refer to one another too deeply", host)
}
