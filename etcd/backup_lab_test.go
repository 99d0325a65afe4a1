//go:build lab

package etcd_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	"github.com/minio/minio-go/v7"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

// A bucketUser runs the command against the lab's S3 server.
type bucketUser struct {
	*labCluster
	s3 *lab.S3
}

const bucketStore = "s3://" + lab.S3Bucket + "/prod"

type bucketOutput struct {
	Plan    keelson.Plan
	Backups []backup.Manifest
}

// run runs a job of "keelson etcd" on the bucket.
func (u bucketUser) run(job string, args ...string) (bucketOutput, error) {
	u.t.Helper()
	cmd := u.lab.Keelson(u.t, append([]string{"etcd", job, bucketStore, "--json", "--s3-endpoint", u.s3.Endpoint}, args...)...)
	cmd.Env = append(cmd.Env, "AWS_ACCESS_KEY_ID="+lab.S3AccessKey, "AWS_SECRET_ACCESS_KEY="+lab.S3SecretKey)
	cmd.Stderr = u.t.Output()
	text, err := cmd.Output()
	var out bucketOutput
	must(u.t, json.Unmarshal(text, &out))
	return out, err
}

func (u bucketUser) backups() []backup.Manifest {
	u.t.Helper()
	out, err := u.run("backups")
	must(u.t, err)
	return out.Backups
}

func (u bucketUser) object(name string) []byte {
	u.t.Helper()
	object, err := u.s3.Client.GetObject(u.t.Context(), lab.S3Bucket, "prod/"+name, minio.GetObjectOptions{})
	must(u.t, err)
	data, err := io.ReadAll(object)
	must(u.t, err)
	must(u.t, object.Close())
	return data
}

func (u bucketUser) putObject(name string, data []byte) {
	u.t.Helper()
	_, err := u.s3.Client.PutObject(u.t.Context(), lab.S3Bucket, "prod/"+name, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	must(u.t, err)
}

func (u bucketUser) newIdentity() (file, recipient string) {
	identity, err := age.GenerateHybridIdentity()
	must(u.t, err)
	file = filepath.Join(u.t.TempDir(), "key.txt")
	must(u.t, os.WriteFile(file, []byte(identity.String()+"\n"), 0o600))
	return file, identity.Recipient().String()
}

func TestLabBackupToS3SurvivesTheLossOfEverything(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	u := bucketUser{c, c.lab.BootS3(t)}
	c.spec.Settings = map[string]string{"quota-backend-bytes": "3000000000"}
	c.spec.Service.User, c.spec.Service.Options = "etcd", map[string]string{"OOMScoreAdjust": "500"}
	c.bringTo(lab.Etcd35)
	// Random values make an archive of several parts.
	data := map[string]string{"k": "a secret"}
	for range 18 {
		value := make([]byte, 1<<20)
		_, _ = rand.Read(value)
		data[rand.Text()] = string(value)
	}
	var revision int64
	for key, value := range data {
		revision = c.put(c.hosts[0], key, value)
	}
	key, recipient := u.newIdentity()
	u.putObject("notes.txt", []byte("someone else's"))
	backUp := func(keep string) error {
		_, err := u.run("backup", "--recipient", recipient, "--with-pki", "--keep", keep)
		return err
	}
	for range 3 {
		must(t, backUp("2"))
	}
	stored := u.backups()
	if len(stored) != 2 || !stored[1].Encrypted || !stored[1].PKI || stored[1].Revision != revision {
		t.Fatalf("the backups are %+v", stored)
	}
	latest := stored[1].Name + ".tar.gz.age"
	whole := u.object(latest)
	if !bytes.HasPrefix(whole, []byte("age-encryption.org/v1")) {
		t.Errorf("the archive starts with %.30q", whole)
	}

	u.s3.Host.Shell(t, "cat /dev/zero >/srv/objects/filler || true")
	if err := backUp("1"); err == nil {
		t.Error("a backup to a full store succeeded")
	}
	u.s3.Host.Run(t, "rm", "/srv/objects/filler")
	if diff := cmp.Diff(stored, u.backups()); diff != "" {
		t.Errorf("the full store's backups changed:\n%s", diff)
	}

	restore := func(identity string) (bucketOutput, error) {
		return u.run("restore", "--identity", identity, "--artifacts", lab.EtcdArtifacts(t), "--yes")
	}
	refused := func(identity string, want keelson.Code) {
		c.unchangedBy(func() {
			out, err := restore(identity)
			if wantBlocker(t, &out.Plan, want); err == nil {
				t.Errorf("the restore succeeded, want %s", want)
			}
		})
	}
	wrongKey, _ := u.newIdentity()
	refused(wrongKey, code.BackupEncrypted)
	u.putObject(latest, whole[:len(whole)/2])
	refused(key, code.BackupDamaged)
	u.putObject(latest, whole)

	ca := c.hosts[0].ReadFile(t, certDir+"ca.pem")
	for _, h := range c.hosts {
		h.Wipe(t)
	}
	must(t, os.RemoveAll(c.lab.PKI()))
	_, err := restore(key)
	must(t, err)

	c.tr = c.lab.Transport(t)
	c.wantRestored(data, revision, c.hosts...)
	c.wantSettled(3, lab.Etcd35)
	for _, m := range c.status().Members {
		h := c.lab.Host(m.Host)
		unit := strings.Fields(h.Shell(t, "p="+h.MainPID(t, "etcd")+"; stat -c %U /proc/$p; cat /proc/$p/oom_score_adj"))
		if m.Quota != 3000000000 || strings.Join(unit, " ") != "etcd 500" || h.ReadFile(t, certDir+"ca.pem") != ca {
			t.Errorf("%s has the quota %d, runs as %v, or has another CA", m.Host, m.Quota, unit)
		}
	}
	if string(u.object("notes.txt")) != "someone else's" {
		t.Error("a foreign object changed")
	}
}
