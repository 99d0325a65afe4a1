package etcd_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"filippo.io/age"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/ssh"
)

// connect returns a transport to the hosts of hosts.ini, and a spec for their cluster.
func connect() (*ssh.Transport, etcd.Spec) {
	inv, err := inventory.Load("hosts.ini", inventory.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tr, err := ssh.New(inv, ssh.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return tr, etcd.Spec{Inventory: inv, Certs: certs.Spec{PKI: "pki"}}
}

// showAndApply prints a plan, applies it, and prints what came of that.
func showAndApply(plan *keelson.Plan, err error) {
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Print(plan)
	result, err := plan.Apply(context.Background(), keelson.ApplyOptions{})
	fmt.Println(result, err)
}

// readKeys reads a file from "age-keygen -pq -o key.txt" or "age-keygen -y -o recipients.txt key.txt".
func readKeys[Key any](file string, parse func(io.Reader) ([]Key, error)) []Key {
	text, err := os.ReadFile(file)
	if err != nil {
		log.Fatal(err)
	}
	keys, err := parse(bytes.NewReader(text))
	if err != nil {
		log.Fatal(err)
	}
	return keys
}

func ExamplePlanBackup() {
	tr, spec := connect()
	defer func() { _ = tr.Close() }()
	showAndApply(etcd.PlanBackup(context.Background(), tr, spec, etcd.BackupOptions{
		Store: backup.Dir("backups"), Keep: 7, Recipients: readKeys("recipients.txt", age.ParsePostQuantumRecipients), IncludePKI: true,
	}))
}

// With no name, a restore takes the latest backup of these hosts.
func ExamplePlanRestore() {
	tr, spec := connect()
	defer func() { _ = tr.Close() }()
	showAndApply(etcd.PlanRestore(context.Background(), tr, spec, etcd.RestoreOptions{
		Store: backup.Dir("backups"), Identities: readKeys("key.txt", age.ParseIdentities),
	}))
}

// API servers that are static pods are restarted with no hook.
func ExamplePlanRotateCA() {
	tr, spec := connect()
	defer func() { _ = tr.Close() }()
	showAndApply(etcd.PlanRotateCA(context.Background(), tr, spec, etcd.RotateOptions{}))
}
