package transport

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/shell"
)

// maxAnswer bounds the output of one Read.
const maxAnswer = 64 << 20

// Read implements [Transport].
func (s Shell) Read(ctx context.Context, host string, qs ...Query) ([]Info, error) {
	if len(qs) == 0 {
		return nil, nil
	}
	script, err := readScript(qs)
	if err != nil {
		return nil, named(host, err)
	}
	out := boundedBuffer{limit: maxAnswer}
	code, said, err := s.exec(ctx, host, script, nil, &out, nil)
	if err != nil {
		return nil, err
	}
	answers, stats := splitAnswers(script.Records(out.buf.Bytes()))
	if code != 0 || len(answers) != len(qs) {
		return nil, fmt.Errorf("%s: reading: %d of %d answers, exit status %d: %s", host, len(answers), len(qs), code, said)
	}
	p := parser{stats: stats, said: said}
	infos := make([]Info, len(qs))
	for i, q := range qs {
		infos[i] = p.answer(q, answers[i])
	}
	return infos, nil
}

func readScript(qs []Query) (*shell.Script, error) {
	r := shell.NewRead()
	for _, q := range qs {
		if err := q.Validate(); err != nil {
			return nil, err
		}
		name := path.Clean(q.Name)
		switch q.Want {
		case Stat:
			r.Path(name, shell.StatOnly)
		case Hash:
			r.Path(name, shell.HashOnly)
		case Contents:
			r.Path(name, shell.Head(MaxContent+1))
		case List:
			r.Dir(name, shell.StatOnly)
		case ListContents:
			r.Dir(name, shell.Head(MaxEntryContent+1))
		case Clock:
			r.Clock()
		case Machine:
			r.Machine()
		case Addresses:
			r.Addresses()
		case Listeners:
			r.Listeners()
		case UnitState:
			r.Unit(q.Name)
		case Processes:
			r.Processes(q.Name)
		case PIDFile:
			r.PIDFile(name)
		}
	}
	return r.Script(), nil
}

// splitAnswers groups records by query, and indexes stat's fields by path.
func splitAnswers(records []shell.Record) (answers [][]shell.Record, stats map[string][]string) {
	stats = map[string][]string{}
	for _, r := range records {
		switch {
		case r.Name == "query":
			answers = append(answers, nil)
		case r.Name == "stat":
			if f := strings.SplitN(line(r.Body), "|", 9); len(f) == 9 {
				stats[f[8]] = f
			}
		case len(answers) > 0:
			answers[len(answers)-1] = append(answers[len(answers)-1], r)
		}
	}
	return answers, stats
}

// A parser turns one Read's records into answers.
type parser struct {
	stats map[string][]string
	// said is the script's standard error, the only account of a failure.
	said string
}

func (p parser) answer(q Query, records []shell.Record) Info {
	switch q.Want {
	case Stat, Hash, Contents:
		return p.file(q.Name, shell.Operand(path.Clean(q.Name)), records, MaxContent)
	case List, ListContents:
		return p.dir(q.Name, records)
	}
	info := parseFacts(records)
	if q.Want == UnitState && len(info.Processes) > 0 {
		info.Unit.Main, info.Processes = &info.Processes[0], nil
	}
	for _, r := range records {
		info.Err = cmp.Or(p.failure(string(q.Want), r), info.Err)
	}
	return info
}

func (p parser) dir(name string, records []shell.Record) Info {
	operand := shell.Operand(path.Clean(name))
	// upToEntry cuts off the records that come before the next entry.
	upToEntry := func() (own []shell.Record) {
		i := slices.IndexFunc(records, func(r shell.Record) bool { return r.Name == "entry" })
		if i < 0 {
			i = len(records)
		}
		own, records = records[:i], records[i:]
		return own
	}
	info := p.file(name, operand, upToEntry(), 0)
	for len(records) > 0 {
		base := string(records[0].Body)
		records = records[1:]
		entry := p.file(path.Join(name, base), operand+"/"+base, upToEntry(), MaxEntryContent)
		// An entry may be removed between the listing and stat, which leaves it no mode.
		if entry.Exists && (entry.Err == nil || !entry.ModTime.IsZero()) {
			info.Entries = append(info.Entries, entry)
		}
	}
	slices.SortFunc(info.Entries, func(a, b Info) int { return strings.Compare(a.Path, b.Path) })
	return info
}

func (p parser) file(name, operand string, records []shell.Record, limit int) Info {
	info := Info{Path: name}
	for _, r := range records {
		switch r.Name {
		case "link":
			info.Exists, info.Mode, info.Link = true, fs.ModeSymlink|fs.ModePerm, line(r.Body)
		case "real":
			info.RealPath = line(r.Body)
		case "exists":
			info.Exists = true
			if f, ok := p.stats[operand]; ok {
				setStat(&info, f)
			} else {
				info.Err = fmt.Errorf("%s: stat failed", name)
			}
		case "hash":
			info.SHA256, _, _ = strings.Cut(string(r.Body), " ")
		case "data":
			if len(r.Body) > limit {
				info.Err = fmt.Errorf("%s is larger than %d bytes", name, limit)
				break
			}
			info.Data, info.SHA256 = bytes.Clone(r.Body), hashOf(r.Body)
		default:
			if err := p.failure(name, r); err != nil {
				info.Err, info.Data, info.SHA256 = err, nil, ""
			}
		}
	}
	return info
}

// failure returns the error that a record stands for, if any.
func (p parser) failure(subject string, r shell.Record) error {
	switch r.Name {
	case "denied":
		return fmt.Errorf("%s: %w", subject, fs.ErrPermission)
	case "failed":
		return fmt.Errorf("%s could not be read: %s", subject, p.said)
	}
	return nil
}

func setStat(info *Info, f []string) {
	raw, _ := strconv.ParseUint(f[0], 16, 32)
	info.Mode = fs.FileMode(raw) & fs.ModePerm
	switch raw & 0o170000 {
	case 0o100000:
	case 0o040000:
		info.Mode |= fs.ModeDir
	default:
		info.Mode |= fs.ModeIrregular
	}
	info.Size, _ = strconv.ParseInt(f[1], 10, 64)
	// Only the time as text has the fraction of a second.
	_, fraction, _ := strings.Cut(f[3], ".")
	fraction, _, _ = strings.Cut(fraction, " ")
	info.ModTime, _ = parseSeconds(f[2] + "." + fraction)
	info.Owner, info.Group = nameOr(f[6], f[4]), nameOr(f[7], f[5])
}

func nameOr(name, number string) string {
	if name == "UNKNOWN" {
		return number
	}
	return name
}

// parseSeconds reads SECONDS.NANOSECONDS. BusyBox may print no usable fraction.
func parseSeconds(text string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("the host gives its time as %q", text)
	}
	nanos, _ := strconv.ParseInt(fraction, 10, 32)
	return time.Unix(seconds, nanos), nil
}

// line returns a program's output without its last newline.
func line(body []byte) string { return strings.TrimSuffix(string(body), "\n") }
