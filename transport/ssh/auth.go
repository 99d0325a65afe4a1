package ssh

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

var (
	errWrongPassword = errors.New("the password was refused, and will not be tried again")
	// errMoreToTry asks for another connection, to offer what is left.
	errMoreToTry = errors.New("too many authentication failures")
	errExhausted = errors.New("nothing is left to offer")
)

// maxOffers keeps a handshake under the number of tries that x/crypto allows.
const maxOffers = 50

// An authenticator offers a login's credentials one by one. It remembers those
// that were refused, so that when a server hangs up after MaxAuthTries the next
// connection goes on with the rest.
type authenticator struct {
	login *login
	keys  *keyring

	refused       []string // by credential.id
	tried, notes  []string // for the error
	wrongPassword bool

	// These are about the current handshake.
	left     []credential
	last     *credential
	offers   int
	accepted int // credentials that were accepted, as one of several factors
	allowed  []string
	answered bool // the password was sent for the last credential
}

// A credential is a key, or the password if signer is nil.
type credential struct {
	id, name string
	signer   func() (ssh.Signer, error)
}

const passwordID = "password"

// start returns the callback for one handshake, which lasts as long as ctx.
func (a *authenticator) start(ctx context.Context, clock deadline) ssh.ClientAuthCallback {
	a.left, a.last, a.offers, a.accepted, a.allowed = nil, nil, 0, 0, nil
	listed := false
	return func(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
		if !listed {
			listed = true
			a.left, a.notes = a.keys.credentials(ctx, clock, a.login)
			a.left = slices.DeleteFunc(a.left, func(c credential) bool { return slices.Contains(a.refused, c.id) })
		}
		if n := len(state.PartialSuccessMethods); n > a.accepted {
			a.accepted, a.last = n, nil
		}
		a.lastFailed()
		a.allowed = state.AllowedMethods
		a.offers++
		if a.offers > maxOffers {
			return nil, errMoreToTry
		}
		return a.next(ctx, clock)
	}
}

func (a *authenticator) lastFailed() {
	if a.last == nil {
		return
	}
	a.refused = append(a.refused, a.last.id)
	if a.last.signer != nil {
		a.tried = append(a.tried, a.last.name)
	}
	a.wrongPassword = a.wrongPassword || a.answered
	a.last = nil
}

// next picks the first credential that the server would listen to now.
func (a *authenticator) next(ctx context.Context, clock deadline) (ssh.AuthMethod, error) {
	a.answered = false
	for i := 0; i < len(a.left); i++ {
		c := a.left[i]
		var method ssh.AuthMethod
		switch {
		case c.signer != nil && slices.Contains(a.allowed, "publickey"):
			signer, err := c.signer()
			if err != nil {
				a.left = slices.Delete(a.left, i, i+1)
				i--
				continue // the keyring has noted why
			}
			method = ssh.PublicKeys(signer)
		case c.signer == nil && slices.Contains(a.allowed, "password"):
			method, a.answered = ssh.Password(string(a.login.password)), true
		case c.signer == nil && slices.Contains(a.allowed, "keyboard-interactive"):
			method = a.interactive(ctx, clock, string(a.login.password))
		default:
			continue
		}
		a.left, a.last = slices.Delete(a.left, i, i+1), &c
		return method, nil
	}
	const secondFactor = "second factor"
	wantsSecondFactor := a.accepted > 0 && slices.Contains(a.allowed, "keyboard-interactive")
	alreadyFailed := a.wrongPassword || slices.Contains(a.refused, secondFactor)
	if wantsSecondFactor && a.keys.ask != nil && !alreadyFailed {
		a.last = &credential{id: secondFactor}
		return a.interactive(ctx, clock, ""), nil
	}
	return nil, errExhausted
}

var asksForCode = regexp.MustCompile(`(?i)\b(code|otp|token|passcode|one-time)\b`)

// interactive gives the password to the first hidden question, in whatever
// language, unless that asks for a code. Other questions go to the user.
func (a *authenticator) interactive(ctx context.Context, clock deadline, password string) ssh.AuthMethod {
	return ssh.KeyboardInteractive(func(_, _ string, questions []string, echos []bool) ([]string, error) {
		answers := make([]string, len(questions))
		for i, q := range questions {
			asksForPassword := !echos[i] && !asksForCode.MatchString(q)
			if asksForPassword && password != "" && !a.answered {
				answers[i], a.answered = password, true
				continue
			}
			var err error
			answers[i], err = a.keys.question(ctx, clock, fmt.Sprintf("%v: %s", a.login, printable(q)))
			if err != nil {
				a.answered = false // it is not the password that failed
				a.notes = append(a.notes, fmt.Sprintf("the server asks %q: %v", printable(q), err))
				return nil, err
			}
		}
		return answers, nil
	})
}

// succeeded has other hosts try first what this one accepted.
func (a *authenticator) succeeded() {
	if a.last != nil {
		a.keys.prefer(a.last.id)
	}
}

// explain returns the error for a handshake that failed while logging in.
func (a *authenticator) explain(err error) error {
	// x/crypto keeps the type of a disconnection to itself.
	tooMany := strings.Contains(strings.ToLower(err.Error()), errMoreToTry.Error())
	if !tooMany && !errors.Is(err, errExhausted) {
		return fmt.Errorf("logging in: %w", err)
	}
	progress := a.last != nil || errors.Is(err, errMoreToTry)
	a.lastFailed()
	if tooMany && progress && len(a.left) > 0 {
		return errMoreToTry
	}
	facts := []string{"the server wants " + printable(strings.Join(a.allowed, " or "))}
	unusable, problems := a.keys.problems(a.login)
	a.tried = slices.DeleteFunc(a.tried, func(name string) bool { return slices.Contains(unusable, name) })
	switch n := len(a.tried); {
	case n > 4:
		facts = append(facts, fmt.Sprintf("it refused %s and %d more keys", strings.Join(a.tried[:3], ", "), n-3))
	case n > 0:
		facts = append(facts, "it refused "+strings.Join(a.tried, ", "))
	case a.login.password == "" && a.accepted == 0 && len(problems) == 0:
		facts = append(facts, "there is no key or password to offer")
	}
	text := strings.Join(slices.Concat(facts, a.notes, problems), "; ")
	if a.wrongPassword {
		return fmt.Errorf("login failed: %w; %s", errWrongPassword, text)
	}
	return errors.New("login failed: " + text)
}
