package ssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/inventory"
)

// sudo and the shell that it starts each announce themselves on standard error.
// Neither mark appears as such in the command line, which sudo may quote.
const (
	promptFlag = `-S -p keelson-%%-password:`
	promptMark = "keelson-%-password:"
	readyShell = `sh -c 'echo keelson-""ready >&2; exec "$@"' sh`
	readyMark  = "keelson-ready\n"
)

// A sudo runs one host's commands as another user.
type sudo struct {
	user     string
	password inventory.Secret

	// Commands take turns until sudo has let each in, so that a wrong password
	// is tried once only.
	turn    chan struct{}
	refused atomic.Pointer[error]
}

var userName = regexp.MustCompile(`^[\w#][\w.@$-]*$`)

func newSudo(c inventory.Connection) *sudo {
	if !c.Sudo {
		return nil
	}
	return &sudo{user: cmp.Or(c.SudoUser, "root"), password: c.SudoPassword, turn: make(chan struct{}, 1)}
}

// wrapper returns what runs a command as the right user. s may be nil.
func (s *sudo) wrapper(isRoot bool) (wrapFunc, error) {
	switch {
	case s == nil || isRoot && s.user == "root":
		return func(ctx context.Context, run runFunc, cmd command) error { return run(ctx, cmd) }, nil
	case s.refused.Load() != nil:
		return nil, *s.refused.Load()
	case !userName.MatchString(s.user):
		return nil, fmt.Errorf("%q cannot be the name of the sudo user", s.user)
	case strings.ContainsAny(string(s.password), "\r\n\x00"):
		return nil, errors.New("the sudo password has a line break or a NUL in it")
	}
	return s.run, nil
}

func (s *sudo) run(ctx context.Context, run runFunc, cmd command) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	endTurn := sync.OnceFunc(func() { <-s.turn })
	defer endTurn()
	if refused := s.refused.Load(); refused != nil {
		return unreachable(*refused)
	}
	mode := promptFlag
	if s.password == "" {
		mode = "-n"
		endTurn()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d := &dialogue{ctx: ctx, cancel: cancel, cmd: cmd, password: s.password, admitted: endTurn, input: make(chan io.Reader, 2)}
	// In the C locale, sudo's reasons can be told apart.
	line := fmt.Sprintf("env LC_ALL=C sudo -H %s -u '%s' -- %s %s", mode, s.user, readyShell, cmd.line)
	err := run(ctx, command{line, d, cmd.stdout, d, cmd.inputBuffer})

	ready, prompts, said := d.close()
	switch {
	case ready:
		return err
	case prompts > 1, prompts == 1 && strings.Contains(said, "incorrect password"):
		refused := errors.New("sudo refused the password, which will not be tried again: " + said)
		s.refused.Store(&refused)
		return unreachable(refused)
	case ctx.Err() != nil || said == "":
		return err
	case strings.Contains(said, "must have a tty"):
		return unreachable(errors.New(`sudoers sets requiretty, and files cannot be sent through a terminal: add "Defaults:USER !requiretty" for the login user`))
	case strings.Contains(said, "password is required"), strings.Contains(said, "authentication is required"):
		return unreachable(option.Suggest(option.SudoPassword, errors.New("sudo wants a password, and none was given")))
	}
	return unreachable(errors.New("sudo did not run the command: " + said))
}

// A dialogue is the standard input and error of sudo. It gives the password when
// sudo prompts, and the command's own input only once the command is running, so
// that neither can get what is meant for the other.
type dialogue struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	cmd      command
	password inventory.Secret
	admitted func()

	input   chan io.Reader // the password, if it was asked for, then cmd.stdin
	reading io.Reader

	mu            sync.Mutex
	heard         []byte // the end of what came since the last prompt
	said          string // what came between the last two prompts
	prompts       int
	ready, closed bool
}

func (d *dialogue) Read(p []byte) (int, error) {
	if d.reading == nil {
		select {
		case d.reading = <-d.input:
		case <-d.ctx.Done():
			return 0, io.EOF
		}
	}
	n, err := d.reading.Read(p)
	if answer, ok := d.reading.(passwordLine); ok && answer.Len() == 0 {
		d.reading = nil
	}
	return n, err
}

type passwordLine struct{ *strings.Reader }

func (d *dialogue) Write(p []byte) (int, error) {
	rest := d.listen(p)
	if len(rest) == 0 {
		return len(p), nil
	}
	_, err := d.cmd.stderr.Write(rest)
	return len(p), err
}

// listen follows what sudo says, and returns the part of p that is the command's.
func (d *dialogue) listen(p []byte) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ready {
		return p
	}
	if d.closed || d.prompts > 1 {
		return nil
	}
	d.heard = append(d.heard, p...)
	if _, rest, ok := bytes.Cut(d.heard, []byte(readyMark)); ok {
		d.ready = true
		d.admitted()
		d.input <- d.cmd.stdin
		return rest
	}
	if before, after, ok := bytes.Cut(d.heard, []byte(promptMark)); ok && d.password != "" {
		d.said, d.heard = string(before), after
		d.prompts++
		if d.prompts == 1 {
			d.input <- passwordLine{strings.NewReader(string(d.password) + "\n")}
		} else {
			d.cancel(errors.New("sudo asked again"))
		}
	}
	d.heard = d.heard[max(0, len(d.heard)-1024):]
	return nil
}

// close reports how far the dialogue got, and sudo's last words.
func (d *dialogue) close() (ready bool, prompts int, said string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	said = string(d.heard)
	if d.prompts > 1 {
		said = d.said
	}
	return d.ready, d.prompts, printable(said)
}
