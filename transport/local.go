package transport

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"time"
)

// Local returns the [Transport] to the machine that the program runs on, which
// must be Linux. Every host name leads there.
//
// If dir is not nil, it gives the directory in which a host's commands run and its
// relative paths start. With relative paths, directories can stand in for hosts.
func Local(dir func(host string) string) Shell {
	return Shell{Exec: func(ctx context.Context, host, command string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+command)
		if dir != nil {
			cmd.Dir = dir(host)
		}
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
		cmd.WaitDelay = 2 * time.Second
		endWithChildren(cmd)
		if err := cmd.Start(); err != nil {
			return fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
		return cmd.Wait()
	}}
}
