// Keelson is every workflow of the library as a command: it looks after etcd's
// certificates, etcd itself, and the kubelets' credentials.
//
// Run "keelson help" for the commands. Each that changes something prints its
// plan and asks first. Results go to standard output and progress to standard
// error. The exit status is 0 when done, 1 when failed or refused, 2 for wrong
// usage, and 3 when audit, status or diagnose found a problem.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx := interruptible()
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// interruptible returns a context that the first signal cancels. A second Ctrl-C
// or SIGTERM ends the process at once.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	stops, hangups := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	// Catching SIGHUP would undo nohup. Once caught it stays so, since a terminal
	// that closes may send it twice: from the shell and from the kernel.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(hangups, syscall.SIGHUP)
	}
	// A reader that goes away, such as head, must not end a run halfway.
	signal.Ignore(syscall.SIGPIPE)
	go func() {
		select {
		case <-stops:
		case <-hangups:
		}
		signal.Stop(stops)
		cancel(errInterrupted)
	}()
	return ctx
}

// The exit statuses.
const (
	exitDone    = 0
	exitFailed  = 1
	exitUsage   = 2
	exitProblem = 3
)

var errInterrupted = errors.New("interrupted")

// An exitError ends the program with a status. Its cause is nil if the output
// has said it all.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprint("exit status ", e.status)
	}
	return e.cause.Error()
}

// usageError marks an error as the fault of the command line.
func usageError(err error) error { return &exitError{exitUsage, err} }
