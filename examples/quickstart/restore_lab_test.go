//go:build lab

package main

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
)

// The quickstart's hosts are the only ones on which etcd runs as plain processes.
func TestLabRestoreAsPlainProcesses(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	apply := func(plan *keelson.Plan, err error) *keelson.Result {
		t.Helper()
		check(err)
		result, err := plan.Apply(ctx, keelson.ApplyOptions{})
		check(err)
		return result
	}
	hosts, err := newDirHosts()
	check(err)
	defer func() { check(hosts.remove(ctx)) }()
	tr, spec := hosts.transport(), hosts.spec()
	spec.Version, spec.Artifacts.Dir = lab.Etcd36, lab.EtcdArtifacts(t)
	apply(certs.PlanSync(ctx, tr, spec.Certs))
	endpoints := apply(etcd.PlanCluster(ctx, tr, spec)).Endpoints
	client, err := hosts.client("worker1", endpoints)
	check(err)
	defer func() { _ = client.Close() }()

	file := filepath.Join(t.TempDir(), "backup.db")
	_, err = client.Put(ctx, "key", "before")
	check(err)
	apply(etcd.PlanSnapshot(ctx, tr, spec, etcd.SnapshotOptions{File: file}))
	_, err = client.Put(ctx, "key", "after")
	check(errors.Join(err, client.Close()))
	apply(etcd.PlanRestore(ctx, tr, spec, etcd.RestoreOptions{File: file}))

	client, err = hosts.client("worker1", endpoints)
	check(err)
	reply, err := client.Get(ctx, "key")
	check(err)
	if len(reply.Kvs) != 1 || string(reply.Kvs[0].Value) != "before" {
		t.Errorf("after the restore etcd holds %v", reply.Kvs)
	}
}
