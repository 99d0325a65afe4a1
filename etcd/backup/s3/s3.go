// Package s3 keeps etcd's backups in an S3-compatible bucket.
package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/internal/job"
)

// A Config says where a [Store] is. Only Bucket must be set.
type Config struct {
	// Bucket must exist. Prefix is the directory in it, if any.
	Bucket, Prefix string
	// Endpoint is the service's URL. If empty, it is AWS_ENDPOINT_URL_S3 or
	// AWS_ENDPOINT_URL from the environment, or else Amazon's.
	Endpoint string
	// Region is, if empty, AWS_REGION from the environment, or else asked of the service.
	Region string
	// Credentials sign the requests. If nil, they are those of the environment's
	// AWS_ACCESS_KEY_ID, or else of ~/.aws/credentials. No metadata service is asked.
	Credentials *credentials.Credentials
	// TLS, if set, says which certificates of the service to trust.
	TLS *tls.Config
	// Timeout is how long a connection may stay silent. If zero, it is a minute.
	Timeout time.Duration
}

// A Store is the [backup.Store] in a bucket.
type Store struct {
	client         *minio.Client
	connections    *http.Transport
	bucket, prefix string
}

// partSize is how much of an upload is held in memory. S3 takes 10,000 parts, so it allows 156 GiB.
const partSize = 16 << 20

// New returns a store. It makes no request.
func New(c Config) (*Store, error) {
	endpoint, err := url.Parse(cmp.Or(c.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	usable := err == nil && (endpoint.Scheme == "https" || endpoint.Scheme == "http") && endpoint.User == nil && strings.Trim(endpoint.Path, "/") == ""
	if !usable {
		return nil, errors.New("the S3 endpoint must be a URL such as https://s3.example.org:9000, with no path and no login")
	}
	if c.Bucket == "" {
		return nil, errors.New("no bucket is named")
	}
	if c.Credentials == nil {
		c.Credentials = credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	}
	s := &Store{bucket: c.Bucket, connections: newTransport(c.TLS, cmp.Or(c.Timeout, time.Minute))}
	if prefix := strings.Trim(c.Prefix, "/"); prefix != "" {
		s.prefix = prefix + "/"
	}
	s.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: c.Credentials, Secure: endpoint.Scheme == "https", Region: cmp.Or(c.Region, os.Getenv("AWS_REGION")), Transport: s.connections, MaxRetries: 3,
	})
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint: %w", err)
	}
	return s, nil
}

// Close closes the connections. The store can be used again.
func (s *Store) Close() { s.connections.CloseIdleConnections() }

// Put implements [backup.Store].
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	size := int64(-1)
	if small, ok := content.(*bytes.Reader); ok {
		size = int64(small.Len())
	}
	_, err := s.client.PutObject(ctx, s.bucket, s.prefix+name, content, size, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	if err != nil && ctx.Err() != nil {
		// The library's own attempt to drop the parts had the cancelled context.
		tidying, cancel := job.Cleanup(ctx, 10*time.Second)
		defer cancel()
		_ = s.client.RemoveIncompleteUpload(tidying, s.bucket, s.prefix+name)
	}
	return s.wrap(name, err)
}

// Open implements [backup.Store].
func (s *Store) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	content, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, s.prefix+name, minio.GetObjectOptions{})
	return content, s.wrap(name, err)
}

// List implements [backup.Store]. It leaves out what lies in directories below the prefix.
func (s *Store) List(ctx context.Context) ([]backup.Object, error) {
	var objects []backup.Object
	for o := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix}) {
		if o.Err != nil {
			return nil, s.wrap("", o.Err)
		}
		if name := strings.TrimPrefix(o.Key, s.prefix); name != "" && !strings.Contains(name, "/") {
			objects = append(objects, backup.Object{Name: name, Size: o.Size})
		}
	}
	return objects, s.wrap("", ctx.Err())
}

// Delete implements [backup.Store].
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.wrap(name, s.client.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{}))
}

func (s *Store) wrap(name string, err error) error {
	if err == nil {
		return nil
	}
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		err = fs.ErrNotExist
	}
	return fmt.Errorf("s3://%s/%s%s: %w", s.bucket, s.prefix, name, err)
}

func newTransport(config *tls.Config, silence time.Duration) *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableCompression: true,
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: silence}).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return boundedConn{conn, silence}, nil
		},
	}
}

// A boundedConn fails once it has moved no data, either way, for some time.
type boundedConn struct {
	net.Conn
	silence time.Duration
}

func (c boundedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.silence))
	return c.Conn.Read(p)
}

func (c boundedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.silence))
	return c.Conn.Write(p)
}
