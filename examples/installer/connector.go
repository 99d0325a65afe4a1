package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// A connector is how this installer reaches one host. Like KubeKey's, it can put
// a file, fetch a file and run a command; it offers no standard input and no dialling.
type connector struct {
	// login is the program, with its arguments, that runs a command line on the host.
	login []string
	// sudo runs commands as root. Files are put and fetched as the login user.
	sudo bool
}

func newConnector(h hostConfig, options []string) connector {
	c := connector{login: []string{"ssh", "-T", "-o", "BatchMode=yes"}, sudo: h.User != "" && h.User != "root"}
	for _, o := range options {
		c.login = append(c.login, "-o", o)
	}
	user := "root"
	if c.sudo {
		user = h.User
	}
	c.login = append(c.login, "-l", user, "--", h.Address)
	return c
}

func (c connector) putFile(ctx context.Context, src io.Reader, dst string) error {
	return c.exec(ctx, "cat >"+quote(dst), src, nil)
}

func (c connector) fetchFile(ctx context.Context, src string, dst io.Writer) error {
	return c.exec(ctx, "cat "+quote(src), nil, dst)
}

func (c connector) executeCommand(ctx context.Context, command string) error {
	if c.sudo {
		command = "sudo -n " + command
	}
	return c.exec(ctx, command, nil, nil)
}

func (c connector) exec(ctx context.Context, line string, stdin io.Reader, stdout io.Writer) error {
	cmd := exec.CommandContext(ctx, c.login[0], c.login[1:]...)
	cmd.Args = append(cmd.Args, line)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdin, stdout, &stderr, 5*time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
