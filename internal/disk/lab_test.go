//go:build lab

package disk_test

import (
	"context"
	"io"
	"testing"

	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport"
)

func TestLabRead(t *testing.T) {
	lab.Need(t, "busybox")
	h := lab.New(t, lab.Options{}).Boot(t, lab.Spec{Name: "a"})[0]
	h.Shell(t, `mkdir -p /busybox /one "/the other" /bound
for applet in $(busybox --list); do ln -s "$(command -v busybox)" /busybox/$applet; done
mount -t tmpfs -o size=1m none /one
mount -t tmpfs -o size=1m none "/the other"
mkdir /one/scratch
head -c 262144 /dev/zero >/one/scratch/file
ln -s /one/scratch /link
mount --bind /one /bound
mount -o remount,bind,ro /bound`)
	for name, path := range map[string]string{"coreutils": "/usr/bin:/bin", "BusyBox": "/busybox"} {
		t.Run(name, func(t *testing.T) {
			tr := transport.Shell{Exec: func(_ context.Context, _, command string, stdin io.Reader, stdout, stderr io.Writer) error {
				cmd := h.Command("env", "PATH="+path, "sh", "-c", command)
				cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
				return cmd.Run()
			}}
			paths := []string{"/one/not/yet", "/link/new", "/the other/x", "/bound/new", "relative/path"}
			got, err := disk.Read(t.Context(), tr, "a", paths, []string{"/one/scratch", "/one/absent"})
			if err != nil {
				t.Fatal(err)
			}
			one := got["/one/not/yet"]
			for what, holds := range map[string]bool{
				"a new path counts against its parent": one.Writable && one.Size == 1<<20 && one.Free == 768<<10,
				"a link is followed":                   got["/link/new"].FileSystem == one.FileSystem,
				"another tmpfs is another file system": got["/the other/x"].FileSystem != one.FileSystem && got["/the other/x"].Free == 1<<20,
				"a bind mount shares the space":        got["/bound/new"].FileSystem == one.FileSystem,
				"a read-only mount is seen by root":    !got["/bound/new"].Writable,
				"a relative path has an answer":        got["relative/path"].Size > 0,
				"leftovers are measured":               got["/one/scratch"].Used == 256<<10 && got["/one/absent"].Used == 0,
			} {
				if !holds {
					t.Errorf("not so: %s\n%+v", what, got)
				}
			}
		})
	}
}
