package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/shell"
)

// A Connector is the least that an installer may have to reach hosts: it has no
// standard input and no dialling. Its methods are called concurrently.
type Connector interface {
	// Put stores content in a new file on the host.
	Put(ctx context.Context, host, path string, content io.Reader) error
	// Fetch copies a file of the host to w.
	Fetch(ctx context.Context, host, path string, w io.Writer) error
	// Run runs a command line, and fails if it does. It may run as another user
	// than Put and Fetch, as long as that user is root.
	Run(ctx context.Context, host, command string) error
}

// Staged returns the [Transport] that a [Connector] makes. Each call passes its
// input and output through a directory of mode 0700 below tmp ("/tmp" if empty),
// and removes it afterwards; that takes six calls of the connector. A program
// that is killed in between leaves the directory, named keelson-stage-*, behind.
func Staged(c Connector, tmp string) Shell {
	tmp = cmp.Or(tmp, "/tmp")
	return Shell{Exec: func(ctx context.Context, host, command string, stdin io.Reader, stdout, stderr io.Writer) error {
		if !path.IsAbs(tmp) || strings.Trim(tmp, alphanumeric+"/._-") != "" {
			return fmt.Errorf(`the staging directory %q must be an absolute path of letters, digits and "._-"`, tmp)
		}
		dir := path.Join(tmp, "keelson-stage-"+rand.Text())
		if err := c.Put(ctx, host, dir+".owner", strings.NewReader("")); err != nil {
			return fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_ = c.Run(ctx, host, shell.RemoveStage(dir)) // the directory is private, and the outcome stands
		}()
		if err := c.Run(ctx, host, shell.MakeStage(dir)); err != nil {
			return fmt.Errorf("making a staging directory in %s: %w", tmp, err)
		}
		if err := c.Put(ctx, host, dir+"/in", io.MultiReader(strings.NewReader(command+"\n"), stdin)); err != nil {
			return err
		}
		if err := c.Run(ctx, host, shell.RunStage(dir)); err != nil {
			return err
		}
		return fetchReply(ctx, c, host, dir+"/reply", stdout, stderr)
	}}
}

// fetchReply splits the file that [shell.RunStage] left into the two streams.
func fetchReply(ctx context.Context, c Connector, host, name string, stdout, stderr io.Writer) error {
	r, w := io.Pipe()
	split := make(chan error, 1)
	go func() {
		reply := bufio.NewReader(r)
		var n int64
		_, err := fmt.Fscanln(reply, &n)
		if err == nil {
			_, err = io.CopyN(stderr, reply, n)
		}
		if err == nil {
			_, err = io.Copy(stdout, reply)
		}
		r.CloseWithError(err)
		split <- err
	}()
	err := c.Fetch(ctx, host, name, w)
	return cmp.Or(err, errors.Join(w.Close(), <-split))
}
