//go:build lab

package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
)

// BenchmarkLabFirstSync times the built command's first "certs sync" of 100
// hosts, from the start of its process to its end, in turns with the floor. The
// PKI folder and the hosts start empty each time. It reports medians.
func BenchmarkLabFirstSync(b *testing.B) {
	l := lab.New(b, lab.Options{})
	hosts := l.Boot(b, append(lab.Specs("etcd", 3, inventory.Etcd), lab.Specs("worker", 97, inventory.Worker)...)...)
	// empty also gives the hosts time to reap the last turn's logins.
	empty := func(b *testing.B) {
		b.Helper()
		err := os.RemoveAll(l.PKI())
		for _, h := range hosts {
			err = errors.Join(err, os.RemoveAll(h.Path("/etc/ssl/etcd")))
		}
		if err != nil {
			b.Fatal(err)
		}
		time.Sleep(time.Second)
	}
	for _, keyType := range []string{"ecdsa-p256", "rsa-2048"} {
		b.Run(keyType, func(b *testing.B) {
			const turns = 9
			var floors, syncs []float64
			var peak, own float64
			for range turns * b.N {
				empty(b)
				began := time.Now()
				if err := floor(b.Context(), l, hosts, keyType); err != nil {
					b.Fatal(err)
				}
				floors = append(floors, time.Since(began).Seconds())
				empty(b)
				first := lab.Measure(b, l.Keelson(b, "certs", "sync", "--yes", "--key-type", keyType))
				syncs, peak, own = append(syncs, first.Elapsed.Seconds()), max(peak, first.PeakMiB), max(own, first.OwnMiB)
			}
			second := lab.Measure(b, l.Keelson(b, "certs", "sync", "--yes"))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(lab.Median(floors), "floor-s")
			b.ReportMetric(lab.Median(syncs), "sync-s")
			b.ReportMetric(lab.Median(syncs)/lab.Median(floors), "sync/floor")
			b.ReportMetric(second.Elapsed.Seconds(), "second-sync-s")
			b.ReportMetric(peak, "MiB-command")
			b.ReportMetric(own, "MiB-command-heap")
		})
	}
	b.Run("doctor", func(b *testing.B) {
		empty(b)
		lab.Measure(b, l.Keelson(b, "etcd", "apply", "--yes", "--version", lab.Etcd36, "--artifacts", lab.EtcdArtifacts(b)))
		lab.Measure(b, l.Keelson(b, "certs", "sync", "--yes"))
		var syncs, checks []float64
		for range 5 * b.N {
			syncs = append(syncs, lab.Measure(b, l.Keelson(b, "certs", "sync", "--yes")).Elapsed.Seconds())
			check := l.Keelson(b, "doctor")
			began := time.Now()
			// The workers have no kubelet, which is a problem.
			if out, err := check.CombinedOutput(); check.ProcessState.ExitCode() != exitProblem {
				b.Fatalf("%v\n%s", err, out)
			}
			checks = append(checks, time.Since(began).Seconds())
		}
		lab.Measure(b, l.Keelson(b, "etcd", "uninstall", "--yes"))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(lab.Median(checks), "doctor-s")
		b.ReportMetric(lab.Median(checks)/lab.Median(syncs), "doctor/sync")
	})
	b.Run("library", func(b *testing.B) {
		var peak float64
		for b.Loop() {
			empty(b)
			peak = max(peak, lab.Measure(b, l.Controller(b)).PeakMiB)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(peak, "MiB-library")
	})
	// This adds a host, so it comes last.
	b.Run("work", func(b *testing.B) {
		empty(b)
		for b.Loop() {
			reportWork(b, l)
		}
	})
}

// floor is the least that a fan-out can do. For all hosts at once it makes one
// key and one signature, opens one connection, and runs one command that unpacks
// and syncs three files. It looks at nothing first, and verifies nothing.
func floor(ctx context.Context, l *lab.Lab, hosts []*lab.Host, keyType string) error {
	newKey := func() (crypto.Signer, error) {
		if keyType == "rsa-2048" {
			return rsa.GenerateKey(rand.Reader, 2048)
		}
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	keyText, err := os.ReadFile(l.KeyFile())
	if err != nil {
		return err
	}
	login, err := ssh.ParsePrivateKey(keyText)
	if err != nil {
		return err
	}
	caKey, err := newKey()
	if err != nil {
		return err
	}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, IsCA: true, BasicConstraintsValid: true}
	caDER, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	if err != nil {
		return err
	}
	var g errgroup.Group
	for _, h := range hosts {
		g.Go(func() error {
			key, err := newKey()
			if err != nil {
				return err
			}
			certDER, certErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{Subject: pkix.Name{CommonName: h.Name}}, ca, key.Public(), caKey)
			keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
			archive, tarErr := floorArchive(map[string][]byte{"ca.pem": caDER, "node.pem": certDER, "node-key.pem": keyDER})
			if err := errors.Join(certErr, keyErr, tarErr); err != nil {
				return err
			}
			return floorSend(ctx, l, h, login, archive)
		})
	}
	return g.Wait()
}

func floorArchive(files map[string][]byte) (*bytes.Buffer, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for name, der := range files {
		text := pem.EncodeToMemory(&pem.Block{Type: "DATA", Bytes: der})
		if err := w.WriteHeader(&tar.Header{Name: "/etc/ssl/etcd/ssl/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Unix(1e9, 0)}); err != nil {
			return nil, err
		}
		if _, err := w.Write(text); err != nil {
			return nil, err
		}
	}
	return &buf, w.Close()
}

func floorSend(ctx context.Context, l *lab.Lab, h *lab.Host, login ssh.Signer, archive *bytes.Buffer) error {
	conn, err := l.Dial(ctx, "tcp", h.HostPort(22))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	c, channels, requests, err := ssh.NewClientConn(conn, h.HostPort(22), &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(login)}, HostKeyCallback: ssh.FixedHostKey(h.PublicKey),
	})
	if err != nil {
		return err
	}
	session, err := ssh.NewClient(c, channels, requests).NewSession()
	if err != nil {
		return err
	}
	session.Stdin = archive
	return session.Run("tar -xPf - && sync /etc/ssl/etcd/ssl/*")
}
