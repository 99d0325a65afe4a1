package transport

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"unicode"
)

// Validate reports why no [Transport] should accept the query.
func (q Query) Validate() error {
	switch q.Want {
	case Stat, Hash, Contents, List, ListContents, PIDFile:
		return checkPath(q.Name)
	case UnitState, Processes:
		if q.Name == "" || strings.ContainsFunc(q.Name, unicode.IsControl) {
			return fmt.Errorf("%q cannot name a unit or a program", q.Name)
		}
		return nil
	case Clock, Machine, Addresses, Listeners:
		return nil
	}
	return fmt.Errorf("unknown kind of query %q", q.Want)
}

// Validate reports why no [Transport] should accept the file.
func (f File) Validate() error {
	if err := checkPath(f.Path); err != nil {
		return err
	}
	if err := f.check(); err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return nil
}

func (f File) check() error {
	base := path.Base(path.Clean(f.Path))
	switch {
	case base == "/" || base == "." || base == "..":
		return errors.New("the path names no file")
	case !isOwner(f.Owner) || !isOwner(f.Group):
		return fmt.Errorf("%q is not a usable owner and group", f.Owner+":"+f.Group)
	case f.Replaces != "" && f.Replaces != Nothing && !isHash(f.Replaces):
		return errors.New("the hash to replace is not SHA-256 in lower-case hexadecimal")
	}
	switch f.Kind {
	case Regular, Directory:
		if f.Mode.Perm() == 0 || f.Mode&^(fs.ModePerm|fs.ModeDir) != 0 {
			return fmt.Errorf("the mode must be permission bits and not zero, but is %v", f.Mode)
		}
		c := f.Content
		empty := c.Open == nil && c.Size == 0
		complete := c.Open != nil && c.Size >= 0 && isHash(c.SHA256)
		if !empty && !complete {
			return errors.New("the content needs an Open function, a size and a SHA-256")
		}
		return nil
	case Symlink, Moved:
		return checkPath(f.Target)
	case Absent:
		return nil
	}
	return fmt.Errorf("unknown kind of file %q", f.Kind)
}

// Validate reports why no [Transport] should accept the command.
func (c Cmd) Validate() error {
	if len(c.Args) == 0 || c.Args[0] == "" || c.Args[0][0] == '-' {
		return errors.New("the command names no program")
	}
	if strings.Contains(strings.Join(c.Args, "")+strings.Join(c.Env, ""), "\x00") {
		return fmt.Errorf("%s: an argument or variable holds a zero byte", c.Args[0])
	}
	for i, entry := range c.Env {
		name, _, ok := strings.Cut(entry, "=")
		isVariable := name != "" && name[0] > '9' && strings.Trim(name, alphanumeric+"_") == ""
		if !ok || !isVariable {
			return fmt.Errorf("%s: environment entry %d is not NAME=value", c.Args[0], i+1)
		}
	}
	return nil
}

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func checkPath(name string) error {
	if name == "" {
		return errors.New("a path is empty")
	}
	if strings.Contains(name, `\`) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("the path %q holds a backslash or a control character", name)
	}
	return nil
}

func isOwner(name string) bool {
	return !strings.HasPrefix(name, "-") && !strings.Contains(name, ":") && !strings.ContainsFunc(name, unicode.IsControl)
}

func isHash(s string) bool { return len(s) == 64 && strings.Trim(s, "0123456789abcdef") == "" }
