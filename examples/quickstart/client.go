package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// client connects to etcd with nothing but the files that a host was sent.
func (f *dirHosts) client(host string, endpoints []string) (*clientv3.Client, error) {
	dir, files := f.dir(host), f.layout.For(host)
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, files.Client.Cert), filepath.Join(dir, files.Client.Key))
	if err != nil {
		return nil, err
	}
	ca, err := os.ReadFile(filepath.Join(dir, files.ClientCA))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots}
	return clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: config, Logger: zap.NewNop()})
}

func greet(ctx context.Context, client *clientv3.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := client.Put(ctx, "greeting", "hello from worker1"); err != nil {
		return err
	}
	reply, err := client.Get(ctx, "greeting")
	if err != nil {
		return err
	}
	if len(reply.Kvs) == 0 {
		return errors.New("the key that was written is not there")
	}
	fmt.Printf("%s = %q\n", reply.Kvs[0].Key, reply.Kvs[0].Value)
	return nil
}

// underWriter writes key after key while work runs, then checks that every write
// which etcd acknowledged is there.
func underWriter(ctx context.Context, client *clientv3.Client, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()

	acknowledged := map[string]bool{}
	var gap time.Duration
	for n, last := 0, time.Now(); len(done) == 0 && ctx.Err() == nil; n++ {
		key := fmt.Sprint("write/", n)
		attempt, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		if _, err := client.Put(attempt, key, ""); err == nil {
			acknowledged[key], gap, last = true, max(gap, time.Since(last)), time.Now()
		}
		cancel()
	}
	if err := <-done; err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	reply, err := client.Get(ctx, "write/", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	total := len(acknowledged)
	for _, kv := range reply.Kvs {
		delete(acknowledged, string(kv.Key))
	}
	fmt.Printf("%d writes acknowledged, %d lost; the longest gap between two was %v\n", total, len(acknowledged), gap.Round(time.Millisecond))
	if total == 0 || len(acknowledged) > 0 {
		return errors.New("etcd did not keep the writes")
	}
	return nil
}
