//go:build linux

package transport_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"

	"github.com/keelson/keelson/transport"
)

func ExampleLocal() {
	dir, err := os.MkdirTemp("", "host")
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	tr := transport.Local(func(string) string { return dir })

	key := transport.File{Path: "pki/key", Mode: 0o600, Content: transport.Bytes([]byte("secret")), Replaces: transport.Nothing}
	fmt.Println(tr.Write(ctx, "node1", key))
	fmt.Println(tr.Write(ctx, "node1", key))
	infos, err := tr.Read(ctx, "node1", transport.Query{Want: transport.Stat, Name: "pki/key"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(infos[0].Mode, infos[0].Size)
	_ = os.RemoveAll(dir)
	// Output:
	// <nil>
	// node1: pki/key changed since it was read; plan again
	// -rw------- 6
}

// An installer that can run a command with standard input has a Transport.
func ExampleShell() {
	tr := transport.Shell{Exec: func(ctx context.Context, _, command string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", command) // or "ssh", host, "sudo "+command
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
		return cmd.Run()
	}}
	out, err := transport.Output(context.Background(), tr, "node1", "echo", "$HOME is only text")
	fmt.Printf("%q %v\n", out, err)
	// Output: "$HOME is only text\n" <nil>
}
