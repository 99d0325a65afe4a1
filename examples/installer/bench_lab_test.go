//go:build lab

package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport"
)

const farAway = 80 * time.Millisecond

// lockStep is a connector that moves files as KubeKey's does: in a new SFTP session each,
// with one request of 32 KiB under way at a time.
type lockStep struct {
	connectors
	t   testing.TB
	lab *lab.Lab
	cfg config
}

// inside returns connectors that work from this process, which is outside the lab's network.
func inside(t testing.TB, l *lab.Lab, cfg config) connectors {
	all := connectorsOf(cfg)
	for name, c := range all {
		c.login = slices.Concat(l.Command(t, c.login[0]).Args, c.login[1:])
		all[name] = c
	}
	return all
}

func (c lockStep) sftp(host string, command func(local string) string, before, after func(*os.File) error) error {
	local, err := os.CreateTemp(c.lab.Dir, "piece")
	if err != nil {
		return err
	}
	defer func() { _, _ = local.Close(), os.Remove(local.Name()) }()
	if err := before(local); err != nil {
		return err
	}
	args := []string{"-b", "-", "-R", "1", "-B", "32768"}
	for _, option := range c.cfg.SSHOptions {
		args = append(args, "-o", option)
	}
	cmd := c.lab.Command(c.t, "sftp", append(args, "admin@"+c.lab.Host(host).Address)...)
	cmd.Stdin = strings.NewReader(command(local.Name()))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return after(local)
}

func nothing(*os.File) error { return nil }

func (c lockStep) Put(_ context.Context, host, path string, content io.Reader) error {
	return c.sftp(host, func(local string) string { return "put " + local + " " + path }, func(f *os.File) error {
		_, err := io.Copy(f, content)
		return err
	}, nothing)
}

func (c lockStep) Fetch(_ context.Context, host, path string, w io.Writer) error {
	return c.sftp(host, func(local string) string { return "get " + path + " " + local }, nothing, func(f *os.File) error {
		_, err := io.Copy(w, f)
		return err
	})
}

// BenchmarkFarInstall installs three members that are 80 ms away, and to which there is no
// route. The baseline is the same connector putting the release's archive on all three at once.
func BenchmarkFarInstall(b *testing.B) {
	b.Run("connector=sftp", func(b *testing.B) {
		l, cfg := bootFarMembers(b, farAway)
		c := lockStep{inside(b, l, cfg), b, l, cfg}
		put := putArchive(b, c, cfg)
		relay := transport.NewRelay(c, "")
		in := installer{config: cfg, transport: relay, out: b.Output()}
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
