package transporttest_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestDisks(t *testing.T) {
	hosts := transporttest.New("a")
	h := hosts.Host("a")
	if err := h.Allocate("/var/lib/big", 8<<10); err != nil {
		t.Fatal(err)
	}
	h.SetFree("/var/lib", 4<<10)
	h.SetReadOnly("/etc", true)
	for _, c := range []struct {
		path string
		size int
		want error
	}{
		{"/var/lib/new/fits", 1 << 10, nil},
		{"/var/lib/too-big", 4 << 10, syscall.ENOSPC},
		{"/tmp/elsewhere", 4 << 10, nil},
		{"/etc/new/file", 1, syscall.EROFS},
	} {
		err := hosts.Write(t.Context(), "a", transport.File{Path: c.path, Mode: 0o600, Content: transport.Bytes(make([]byte, c.size))})
		if !errors.Is(err, c.want) || h.Stat(c.path).Exists != (c.want == nil) {
			t.Errorf("writing %s gave %v, want %v", c.path, err, c.want)
		}
	}

	got, err := disk.Read(t.Context(), hosts, "a", []string{"/etc/absent"}, []string{"/var/lib/big"})
	want := disk.Path{Writable: true, Used: 8 << 10, FileSystem: "/var/lib", Mount: "/var/lib", Size: 12 << 10, Free: 3 << 10}
	if err != nil || got["/var/lib/big"] != want || got["/etc/absent"].Writable {
		t.Errorf("the probe gave %+v, %v", got, err)
	}

	_, err = transport.Output(t.Context(), hosts, "a", "cp", "-a", "/var/lib/big", "/var/lib/copy")
	if free := h.Free("/var/lib"); err == nil || free != 0 {
		t.Errorf("a copy that does not fit gave %v, and left %d bytes free", err, free)
	}
}
