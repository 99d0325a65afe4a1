//go:build lab

package lab

import (
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The bucket of an [S3], and its login.
const (
	S3Bucket    = "backups"
	S3AccessKey = "lab-access"
	S3SecretKey = "lab-secret"
)

// An S3 is SeaweedFS on a host of its own.
type S3 struct {
	Host *Host
	// Endpoint is its URL, and Client is logged in.
	Endpoint string
	Client   *minio.Client
}

// BootS3 boots a host named "store", and returns once it has the empty bucket.
// Its objects lie in /srv/objects, a file system of 256 MiB.
func (l *Lab) BootS3(t testing.TB) *S3 {
	t.Helper()
	dir, err := cacheDir("s3")
	check(t, err)
	h := l.Boot(t, Spec{
		Name:          "store",
		ReadOnlyBinds: []string{Need(t, filepath.Join(dir, "bin", "weed")) + ":/opt/weed"},
		Files: map[string]string{"/etc/s3.json": `{"identities": [{"name": "lab", "actions": ["Admin", "Read", "Write", "List"],
			"credentials": [{"accessKey": "` + S3AccessKey + `", "secretKey": "` + S3SecretKey + `"}]}]}`},
	})[0]
	h.Shell(t, `mkdir -p /srv/objects /srv/index
		mount -t tmpfs -o size=256m tmpfs /srv/objects
		systemd-run --unit=s3 /opt/weed server -ip=`+h.Address+` -dir=/srv/objects -master.dir=/srv/index -master.peers=none \
			-master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32 -s3 -s3.config=/etc/s3.json -s3.port.iceberg=0`)

	connections := &http.Transport{DialContext: h.Dial}
	t.Cleanup(connections.CloseIdleConnections)
	client, err := minio.New(h.HostPort(8333), &minio.Options{Creds: credentials.NewStaticV4(S3AccessKey, S3SecretKey, ""), Transport: connections, MaxRetries: 1})
	check(t, err)
	err = poll(2*time.Minute, func() error { return client.MakeBucket(t.Context(), S3Bucket, minio.MakeBucketOptions{}) })
	if err != nil {
		t.Fatalf("lab: the S3 server: %v\n%s", err, h.Journal("s3"))
	}
	return &S3{Host: h, Endpoint: "http://" + h.HostPort(8333), Client: client}
}
