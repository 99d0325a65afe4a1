package ssh

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
)

// exec reports whether the command of a "Match exec" succeeds for the host.
func (e *evaluation) exec(command string) (bool, error) {
	tokens := map[byte]string{
		'h': e.hostName(), 'n': e.alias, 'p': cmp.Or(e.get("port"), "22"), 'r': cmp.Or(e.get("user"), e.localUser),
		'k': cmp.Or(e.get("hostkeyalias"), e.hostName()), 'u': e.localUser, 'i': strconv.Itoa(os.Getuid()),
	}
	for _, token := range hostToken.FindAllString(strings.ReplaceAll(command, "%%", ""), -1) {
		// These values come from the inventory, and are about to reach a shell.
		if !hostName.MatchString(tokens[token[1]]) {
			return false, errors.New(token + " has no value that is safe in a command")
		}
	}
	tokens['d'] = e.home
	return e.succeeds(expand(command, tokens))
}

// succeeds runs a command in the user's shell, as ssh does, but only once for all hosts.
func (r *resolver) succeeds(command string) (bool, error) {
	r.mu.Lock()
	outcome := r.outcomes[command]
	if outcome == nil {
		outcome = sync.OnceValues(func() (bool, error) { return r.runLocally(command) })
		r.outcomes[command] = outcome
	}
	r.mu.Unlock()
	return outcome()
}

func (r *resolver) runLocally(command string) (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.ConnectTimeout)
	defer cancel()
	err := exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", command).Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return false, nil
	}
	return err == nil, err
}
