package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/keelson/keelson/inventory"
)

// confirm asks whether to apply the plan, and returns nil for yes.
func (a *app) confirm(ctx context.Context) error {
	fmt.Fprint(a.stderr, "Apply this plan? [y/N] ")
	answer, err := await(ctx, a.readLine)
	if err != nil || !isTerminal(a.stdin) {
		fmt.Fprintln(a.stderr)
	}
	switch answer = strings.ToLower(strings.TrimSpace(answer)); {
	case errors.Is(err, io.EOF):
		return errors.New("no answer, so nothing was changed; give --yes to apply without asking")
	case err != nil:
		return fmt.Errorf("%w; nothing was changed", err)
	case answer != "y" && answer != "yes":
		return errors.New("declined; nothing was changed")
	}
	return nil
}

// askSecret reads a line, without showing it if the input is a terminal.
func (a *app) askSecret(ctx context.Context, question string) (inventory.Secret, error) {
	// A read that began now would turn the echo off after it has been restored.
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	read := a.readLine
	if f, ok := a.stdin.(*os.File); ok && isTerminal(f) {
		fd := int(f.Fd())
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		defer func() { _ = term.Restore(fd, state) }() // an interrupt would leave the echo off
		read = func() (string, error) {
			text, err := term.ReadPassword(fd)
			return string(text), err
		}
	}
	question = strings.TrimRight(question, ": ")
	fmt.Fprint(a.stderr, question, ": ")
	answer, err := await(ctx, read)
	fmt.Fprintln(a.stderr)
	if err != nil {
		return "", fmt.Errorf("%s: %w", question, err)
	}
	return inventory.Secret(answer), nil
}

// readLine takes one line and no more, since other questions may follow.
func (a *app) readLine() (string, error) {
	var line []byte
	for c := make([]byte, 1); ; line = append(line, c[0]) {
		_, err := io.ReadFull(a.stdin, c)
		if errors.Is(err, io.EOF) && len(line) > 0 || err == nil && c[0] == '\n' {
			return strings.TrimSuffix(string(line), "\r"), nil
		}
		if err != nil {
			return "", err
		}
	}
}

// await returns what read does, unless ctx ends first.
func await(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// isTerminal reports whether a reader or a writer is a terminal.
func isTerminal[S any](stream S) bool {
	f, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
