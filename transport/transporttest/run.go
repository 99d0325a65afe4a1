package transporttest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// A Program is what an executable does. An error makes it exit with status 1
// and the error's text on standard error, or with the Code of a
// [*transport.ExitError].
type Program func(ctx context.Context, inv Invocation) error

// An Invocation is one run of a [Program] or of a daemon.
type Invocation struct {
	// Host is where it runs.
	Host *Host
	// Args starts with the program.
	Args []string
	// Env holds NAME=value entries.
	Env []string
	// Executable is the content of the file that Args[0] names, if that is a
	// path. A simulator can keep a version there.
	Executable []byte
	// Stdout and Stderr are never nil. A daemon's go to the journal.
	Stdout, Stderr io.Writer
}

// Getenv returns the value of a variable, or "".
func (inv Invocation) Getenv(name string) string {
	for _, entry := range slices.Backward(inv.Env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// SetProgram teaches the host a program. It runs for a command that gives the
// bare name, or the path of an executable file with that base name.
//
// Hosts know these already: systemctl, journalctl, "cat FILE", "cp -a FROM... TO" (or -L),
// "tail -n N FILE", "rm -rf PATH...", "chown -R USER PATH...", "id -u USER", "useradd OPTION... USER",
// "sleep N", env, true and false, and Keelson's own
// script that reads free space. They reject any other program or usage.
func (h *Host) SetProgram(name string, p Program) { h.locked(func() { h.programs[name] = p }) }

// Run implements [transport.Transport].
func (hs *Hosts) Run(ctx context.Context, host string, c transport.Cmd) error {
	return hs.on(ctx, Call{Host: host, Op: "run", Args: slices.Clone(c.Args)}, func(h *Host) error {
		if err := c.Validate(); err != nil {
			return err
		}
		var stdout, stderr bytes.Buffer
		code := h.run(ctx, Invocation{Host: h, Args: c.Args, Env: c.Env, Stdout: &stdout, Stderr: &stderr})
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		said := strings.TrimSpace(stderr.String())
		_, outErr := stdout.WriteTo(cmp.Or(c.Stdout, io.Discard))
		_, errErr := stderr.WriteTo(cmp.Or(c.Stderr, io.Discard))
		if err := cmp.Or(outErr, errErr); err != nil || code == 0 {
			return err
		}
		return &transport.ExitError{Host: host, Program: c.Args[0], Code: code, Stderr: said}
	})
}

// run returns the exit status.
func (h *Host) run(ctx context.Context, inv Invocation) int {
	h.mu.Lock()
	program := h.programs[path.Base(inv.Args[0])]
	file, err := h.executable(inv.Args[0])
	h.mu.Unlock()
	if program == nil {
		program = builtin(inv.Args[0])
	}
	if isDiskProbe(inv.Args) {
		program = diskProbe
	}
	switch {
	case err != nil:
	case program == nil:
		err = &transport.ExitError{Code: 127, Stderr: inv.Args[0] + ": not found"}
	default:
		inv.Executable = file.data
		err = program(ctx, inv)
	}
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[*transport.ExitError](err); ok {
		fmt.Fprintln(inv.Stderr, exit.Stderr)
		return exit.Code
	}
	fmt.Fprintln(inv.Stderr, err)
	return 1
}

// executable returns the file that a command starts; an empty one for a bare name.
func (h *Host) executable(name string) (*node, error) {
	if !strings.Contains(name, "/") {
		return &node{}, nil
	}
	n, _ := h.find(name, true)
	switch {
	case n == nil:
		return nil, &transport.ExitError{Code: 127, Stderr: name + ": not found"}
	case !n.mode.IsRegular() || n.mode&0o111 == 0:
		return nil, &transport.ExitError{Code: 126, Stderr: name + ": Permission denied"}
	}
	return n, nil
}

func builtin(name string) Program {
	switch name {
	case "systemctl":
		return systemctl
	case "journalctl":
		return journalctl
	case "cat", "chown", "cp", "rm", "tail":
		return fileTool
	case "env":
		return env
	case "id", "useradd":
		return userTool
	case "sleep":
		return sleep
	case "true":
		return func(context.Context, Invocation) error { return nil }
	case "false":
		return func(context.Context, Invocation) error { return &transport.ExitError{Code: 1} }
	}
	return nil
}

func env(_ context.Context, inv Invocation) error {
	if len(inv.Args) != 1 {
		return unknownUsage(inv)
	}
	_, err := fmt.Fprintln(inv.Stdout, strings.Join(inv.Env, "\n"))
	return err
}

func userTool(_ context.Context, inv Invocation) error {
	h, name := inv.Host, inv.Args[len(inv.Args)-1]
	h.mu.Lock()
	defer h.mu.Unlock()
	switch adds := inv.Args[0] == "useradd"; {
	case len(inv.Args) < 3:
		return unknownUsage(inv)
	case adds && h.users[name]:
		return &transport.ExitError{Code: 9, Stderr: "useradd: user '" + name + "' already exists"}
	case adds:
		h.users[name] = true
	case !h.users[name]:
		return fmt.Errorf("id: '%s': no such user", name)
	}
	return nil
}

func sleep(ctx context.Context, inv Invocation) error {
	d, err := time.ParseDuration(strings.Join(inv.Args[1:], " ") + "s")
	if err != nil {
		return unknownUsage(inv)
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return nil
}

func fileTool(_ context.Context, inv Invocation) error {
	h := inv.Host
	args := slices.DeleteFunc(slices.Clone(inv.Args), func(a string) bool { return a == "--" })
	switch {
	case len(args) == 2 && args[0] == "cat":
		data, err := h.ReadFile(args[1])
		if err == nil {
			_, err = inv.Stdout.Write(data)
		}
		return err
	case len(args) == 4 && args[0] == "tail" && args[1] == "-n":
		return tail(inv, args[2], args[3])
	case len(args) > 2 && args[0] == "rm" && args[1] == "-rf":
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, name := range args[2:] {
			if n, _ := h.find(name, false); n == nil {
				continue
			}
			if err := h.writable(name); err != nil {
				return err
			}
			h.unlink(name)
		}
		return nil
	case len(args) > 3 && args[0] == "chown" && args[1] == "-R":
		for _, dir := range args[3:] {
			if !h.Stat(dir).Exists {
				return fmt.Errorf("chown: cannot access '%s': No such file or directory", dir)
			}
			h.Chown(dir, args[2], "")
			for name, info := range h.Files(dir) {
				if info.Link == "" {
					h.Chown(name, args[2], "")
				}
			}
		}
		return nil
	case len(args) > 3 && args[0] == "cp" && (args[1] == "-a" || args[1] == "-L"):
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, from := range args[2 : len(args)-1] {
			if n, resolved := h.find(from, true); n != nil && args[1] == "-L" {
				from = resolved
			}
			if err := h.copy(from, args[len(args)-1]); err != nil {
				return err
			}
		}
		return nil
	}
	return unknownUsage(inv)
}

func tail(inv Invocation, count, name string) error {
	n, err := strconv.Atoi(count)
	if err != nil || n < 0 {
		return unknownUsage(inv)
	}
	data, err := inv.Host.ReadFile(name)
	if err != nil {
		return err
	}
	lines := slices.Collect(bytes.Lines(data))
	_, err = inv.Stdout.Write(bytes.Join(lines[max(0, len(lines)-n):], nil))
	return err
}

// copy does what "cp -a" does, except that it refuses to merge directories.
func (h *Host) copy(from, to string) error {
	n, _ := h.find(from, false)
	if n == nil {
		return fmt.Errorf("cp: cannot stat '%s': No such file or directory", from)
	}
	if dir, _ := h.find(to, true); dir != nil && dir.mode.IsDir() {
		to = path.Join(to, path.Base(from))
	}
	if parent, _ := h.find(path.Dir(absolute(to)), true); parent == nil {
		return fmt.Errorf("cp: cannot create '%s': No such file or directory", to)
	}
	return h.putCopy(to, n)
}

func unknownUsage(inv Invocation) error {
	return &transport.ExitError{Code: 2, Stderr: "the fake host does not know this usage: " + strings.Join(inv.Args, " ")}
}
