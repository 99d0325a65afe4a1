package node

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/transport"
)

func sample(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/formats/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func sampleBackup() backup {
	const dated = "/var/lib/kubelet/pki/kubelet-client-2026-01-01.pem"
	at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	return backup{
		{path: dated, mode: 0o640, owner: "kube", group: "1234", modified: at, data: []byte("a certificate and its key\n")},
		{path: "/var/lib/kubelet/pki/kubelet-client-current.pem", link: dated, mode: 0o777, owner: "0", group: "0", modified: at, data: []byte{}},
	}
}

func TestBackupFormat(t *testing.T) {
	stored := sample(t, "backup-v1.tar")
	got, err := parseBackup(stored)
	if diff := cmp.Diff(sampleBackup(), got, cmp.AllowUnexported(entry{})); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
	if written, err := sampleBackup().archive(); err != nil || !bytes.Equal(written, stored) {
		t.Errorf("the format has changed (%v)", err)
	}
	for want, data := range map[string][]byte{
		"version 2, from a newer Keelson": bytes.Replace(stored, []byte("backup 1"), []byte("backup 2"), 1),
		"not a backup":                    stored[1024:],
		"unexpected EOF":                  stored[:1540],
	} {
		if _, err := parseBackup(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMarkerFormat(t *testing.T) {
	stored := sample(t, "repair-v1.json")
	want := marker{Version: 1, Node: "n1", Backup: "backup-20260101T000000Z-abcdef.tar", Client: "0123"}
	if got, err := parseMarker(transport.Info{Exists: true, Data: stored}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if file, err := want.file(); err != nil || file.Content.SHA256 != transport.Bytes(stored).SHA256 {
		t.Errorf("the format has changed (%v)", err)
	}
	for _, text := range []string{"", "{}", `{"version":2}`, `{"version":1,"backup":"../../etc/x.tar"}`} {
		if _, err := parseMarker(transport.Info{Exists: true, Data: []byte(text)}); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
