//go:build lab

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/pkg/sftp"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport"
)

const farAway = 80 * time.Millisecond

// overSFTP is a connector that moves files as KubeKey's does, with the same library: in a new
// session each, and writing one request of 32 KiB at a time.
type overSFTP struct{ connectors }

// inside returns connectors that work from this process, which is outside the lab's network.
func inside(t testing.TB, l *lab.Lab, cfg config) connectors {
	all := connectorsOf(cfg)
	for name, c := range all {
		c.login = slices.Concat(l.Command(t, c.login[0]).Args, c.login[1:])
		all[name] = c
	}
	return all
}

func (c overSFTP) session(ctx context.Context, host string, use func(*sftp.Client) error) error {
	login := c.connectors[host].login
	args := slices.Insert(slices.Clone(login[1:]), len(login)-3, "-s")
	cmd := exec.CommandContext(ctx, login[0], append(args, "sftp")...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	client, err := sftp.NewClientPipe(out, in)
	if err == nil {
		err = errors.Join(use(client), client.Close())
	}
	return errors.Join(err, cmd.Wait())
}

func (c overSFTP) Put(ctx context.Context, host, name string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return c.session(ctx, host, func(client *sftp.Client) error {
		if _, err := client.Stat(path.Dir(name)); err != nil {
			return err
		}
		f, err := client.Create(name)
		if err != nil {
			return err
		}
		_, err = f.Write(data)
		return errors.Join(err, f.Chmod(0o600), f.Close())
	})
}

func (c overSFTP) Fetch(ctx context.Context, host, name string, w io.Writer) error {
	return c.session(ctx, host, func(client *sftp.Client) error {
		f, err := client.Open(name)
		if err != nil {
			return err
		}
		_, err = f.WriteTo(w)
		return errors.Join(err, f.Close())
	})
}

// BenchmarkFarInstall installs three members that are 80 ms away, and to which there is no
// route. The baseline is the same connector putting the release's archive on all three at once.
func BenchmarkFarInstall(b *testing.B) {
	b.Run("connector=sftp", func(b *testing.B) {
		l, cfg := bootFarMembers(b, farAway)
		c := overSFTP{inside(b, l, cfg)}
		put := putArchive(b, c, cfg)
		relay := transport.NewRelay(c, "")
		in := installer{config: cfg, transport: relay, out: io.Discard}
		began := time.Now()
		err := in.do(b.Context(), "etcd", nil)
		if _ = relay.Close(); err != nil {
			b.Fatal(err)
		}
		reportInstall(b, time.Since(began), put)
	})
	b.Run("connector=ssh", func(b *testing.B) {
		l, cfg := bootFarMembers(b, farAway)
		put := putArchive(b, inside(b, l, cfg), cfg)
		cost := lab.Measure(b, l.Command(b, build(b, l), "etcd", writeConfig(b, l, cfg)))
		reportInstall(b, cost.Elapsed, put)
		b.ReportMetric(cost.PeakMiB, "peak-MiB")
		b.ReportMetric(cost.OwnMiB, "own-MiB")
	})
}

func putArchive(b *testing.B, c transport.Connector, cfg config) time.Duration {
	name := filepath.Join(cfg.Etcd.Artifacts, fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", cfg.Etcd.Version, runtime.GOARCH))
	began := time.Now()
	err := job.Each(len(cfg.Hosts), 0, func(i int) error {
		archive, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = archive.Close() }()
		return c.Put(b.Context(), cfg.Hosts[i].Name, "/tmp/archive", archive)
	})
	if err != nil {
		b.Fatal(err)
	}
	return time.Since(began)
}

func reportInstall(b *testing.B, install, put time.Duration) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(install.Seconds(), "install-s")
	b.ReportMetric(put.Seconds(), "put-s")
	b.ReportMetric(install.Seconds()/put.Seconds(), "install/put")
}
