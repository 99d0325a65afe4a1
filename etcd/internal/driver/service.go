package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// A Service is how a definition runs etcd.
type Service struct {
	// User is empty for root.
	User string
	// Options are a unit's directives, such as "Nice".
	Options map[string]string
}

var (
	userName      = regexp.MustCompile(`^[A-Za-z0-9_][\w.-]*$`)
	directiveName = regexp.MustCompile(`^[A-Z][A-Za-z]+$`)
	// ownDirective matches those on which the jobs depend.
	ownDirective = regexp.MustCompile(`^(Type|User|DynamicUser|Restart|RootDirectory|RootImage|Exec\w+|Environment\w*)$`)
	// sharedDirective matches those that mean the same on another host: priorities and limits.
	sharedDirective = regexp.MustCompile(`^(Nice|OOMScoreAdjust|OOMPolicy|Slice|TasksMax|Limit[A-Z]+|IOScheduling\w+|CPUScheduling\w+|(CPU|IO|BlockIO)Weight|CPUShares|CPUQuota|Memory(Min|Low|High|Max|Limit|SwapMax))$`)
)

// Check refuses what a definition cannot hold. processes says that it is no unit.
func (s Service) Check(processes bool) error {
	if processes && (s.User != "" || len(s.Options) > 0) {
		return errors.New("plain processes take no user and no unit options")
	}
	if s.User != "" && !userName.MatchString(s.User) {
		return fmt.Errorf("%q is not the name of a user", s.User)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Options)) {
		switch value := s.Options[name]; {
		case !directiveName.MatchString(name):
			return fmt.Errorf("%q is not the name of a unit option; write it as in OOMScoreAdjust", name)
		case ownDirective.MatchString(name):
			return fmt.Errorf("the unit option %s cannot be given, as the jobs depend on it", name)
		case value != "" && !withinRange(name, value):
			return fmt.Errorf("systemd would ignore the unit option %s=%s, which is no number in its range", name, value)
		case strings.ContainsFunc(value, unicode.IsControl) || strings.HasSuffix(value, `\`):
			return fmt.Errorf("the value of the unit option %s holds a control character, or ends in a backslash", name)
		}
	}
	return nil
}

// withinRange reports whether a value suits a directive, for those whose range is known.
func withinRange(name, value string) bool {
	bounds, known := map[string][2]int{"Nice": {-20, 19}, "OOMScoreAdjust": {-1000, 1000}}[name]
	n, err := strconv.Atoi(value)
	return !known || err == nil && n >= bounds[0] && n <= bounds[1]
}

// With returns s with what another service sets. An option with an empty value is removed.
func (s Service) With(other Service) Service {
	s.User = cmp.Or(other.User, s.User)
	if s.User == "root" || s.User == "0" {
		s.User = ""
	}
	s.Options = config.Overlay(s.Options, other.Options)
	maps.DeleteFunc(s.Options, func(_, value string) bool { return value == "" })
	return s
}

// Equal reports whether two services are the same.
func (s Service) Equal(other Service) bool {
	s, other = s.With(Service{}), other.With(Service{})
	return s.User == other.User && maps.Equal(s.Options, other.Options)
}

// serviceOf returns the user and the options of a unit's files. All of them count
// where Keelson wrote the file, as a caller chose those.
func serviceOf(user string, files []string) Service {
	s := Service{User: user, Options: map[string]string{}}
	for _, text := range files {
		ours := strings.HasPrefix(text, service.UnitHeader)
		for name, value := range directives(text) {
			chosen := sharedDirective.MatchString(name)
			if ours {
				chosen = !service.IsDefault(name, value) && !ownDirective.MatchString(name)
			}
			if chosen {
				s.Options[name] = value
			}
		}
	}
	return s
}

// directives yields the names and values in the section [Service] of a unit's file.
func directives(text string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		inService := false
		for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
			name, value, assigns := strings.Cut(strings.TrimSpace(line), "=")
			name = strings.TrimSpace(name)
			if strings.HasPrefix(name, "[") {
				inService = name == "[Service]"
			}
			if inService && assigns && directiveName.MatchString(name) && !yield(name, strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// EnsureUser makes a system user with no login, unless the host has one of that name.
func EnsureUser(ctx context.Context, tr transport.Transport, host, user string) error {
	err := tr.Run(ctx, host, transport.Cmd{Args: []string{"id", "-u", user}})
	_, unknown := errors.AsType[*transport.ExitError](err)
	switch numeric := strings.Trim(user, "0123456789") == ""; {
	case unknown && numeric:
		return nil
	case unknown:
		return tr.Run(ctx, host, transport.Cmd{Args: []string{"useradd", "--system", "--no-create-home", "--shell=/sbin/nologin", user}})
	}
	return err
}
