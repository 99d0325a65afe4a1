// Package hostread asks a host many questions with one command, and keeps the
// answers by question.
package hostread

import (
	"cmp"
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

// Ask returns a host's answers in the order of the queries. The caller judges their errors.
func Ask(ctx context.Context, tr transport.Transport, host string, queries ...transport.Query) ([]transport.Info, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	infos, err := tr.Read(ctx, host, queries...)
	if err == nil && len(infos) != len(queries) {
		return nil, fmt.Errorf("%s: the transport gave %d answers to %d queries", host, len(infos), len(queries))
	}
	return infos, err
}

// Read asks a host. A file or unit that cannot be read is an error: it is
// unknown, which must never pass for absent.
func Read(ctx context.Context, tr transport.Transport, host string, queries ...transport.Query) (Answers, error) {
	return read(ctx, tr, host, queries, func(q transport.Query) bool { return q.Name != "" && q.Want != transport.Processes })
}

// ReadAll is [Read], but any answer that fails is an error, the clock's included.
func ReadAll(ctx context.Context, tr transport.Transport, host string, queries ...transport.Query) (Answers, error) {
	return read(ctx, tr, host, queries, func(transport.Query) bool { return true })
}

func read(ctx context.Context, tr transport.Transport, host string, queries []transport.Query, required func(transport.Query) bool) (Answers, error) {
	infos, err := Ask(ctx, tr, host, queries...)
	if err != nil {
		return nil, err
	}
	a := Answers{}
	for i, q := range queries {
		if infos[i].Err != nil && required(q) {
			return nil, fmt.Errorf("%s: read %s: %w", host, cmp.Or(q.Name, string(q.Want)), infos[i].Err)
		}
		a[q] = infos[i]
	}
	return a, nil
}

// An Inquiry serves code whose next query depends on an answer, as a unit names
// an environment file and that names a CA file.
type Inquiry struct {
	known Answers
	open  []transport.Query
}

// About returns an answer, or the zero value until the next round. A query for a
// file, unit or process with an empty name is never sent.
func (s *Inquiry) About(want transport.Want, name string) transport.Info {
	q := transport.Query{Want: want, Name: name}
	info, answered := s.known[q]
	aboutHost := want == transport.Clock || want == transport.Addresses
	if !answered && (name != "" || aboutHost) && !slices.Contains(s.open, q) {
		s.open = append(s.open, q)
	}
	return info
}

// Text returns the content of a file, which is empty if it cannot be read.
func (s *Inquiry) Text(name string) string { return string(s.About(transport.Contents, name).Data) }

// Inquire runs look until it has all its answers, with one command for each round.
// A unit that cannot be read is an error.
func Inquire(ctx context.Context, tr transport.Transport, host string, look func(*Inquiry)) error {
	return Follow(ctx, tr, host, func(s *Inquiry) error {
		for q, info := range s.known {
			if q.Want == transport.UnitState && info.Err != nil {
				return fmt.Errorf("read %s: %w", q.Name, info.Err)
			}
		}
		look(s)
		return nil
	})
}

// Follow is [Inquire] for a look that judges every answer's error itself. Its own
// error ends the inquiry.
func Follow(ctx context.Context, tr transport.Transport, host string, look func(*Inquiry) error) error {
	const maxRounds = 10
	s := &Inquiry{known: Answers{}}
	for range maxRounds {
		if err := look(s); err != nil {
			return fmt.Errorf("%s: %w", host, err)
		}
		if len(s.open) == 0 {
			return nil
		}
		infos, err := Ask(ctx, tr, host, s.open...)
		if err != nil {
			return err
		}
		for i, q := range s.open {
			s.known[q] = infos[i]
		}
		s.open = nil
	}
	return fmt.Errorf("%s: its units and scripts refer to one another too deeply", host)
}
