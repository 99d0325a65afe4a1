package certs_test

import (
	"testing"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

func TestAnAPIServersCopyOfAnotherPairFollowsTheRenewal(t *testing.T) {
	const flag = "--etcd-certfile=" + dir + "node-cp1.pem"
	for name, configure := range map[string]func(*world){
		"a static pod": func(w *world) {
			w.Host("cp2").WriteFile("/etc/kubernetes/manifests/kube-apiserver.yaml", []byte("  command:\n  # - --etcd-certfile="+dir+"node-cp3.pem\n  - "+flag+"\n"), 0o600)
		},
		"a process": func(w *world) {
			w.Host("cp2").SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver", Args: []string{"kube-apiserver", flag}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := synced(t, "etcd1", "cp1", "cp2", "cp3")
			configure(w)
			w.put("cp2", "node-cp1", w.ca().issue("etcd-node-cp1"))
			w.put("cp2", "node-cp3", w.ca().issue("etcd-node-cp3", lives(-9*day, -day)))
			equal(t, "a sync is empty while the copy in use works", w.plan().Empty(), true)

			w.put("cp2", "node-cp1", w.ca().issue("etcd-node-cp1", lives(-9*day, -day)))
			worst := w.audit().Findings[0]
			mentions(t, worst.Path+" "+worst.Remarks[0], "node-cp1.pem", "expired on")
			equal(t, "changes", w.changes(func() { w.sync() }), []string{"cp2:node-cp1-key.pem", "cp2:node-cp1.pem"})
			for _, suffix := range []string{".pem", "-key.pem"} {
				equal(t, "the API server's file", w.read("cp2", dir+"node-cp1"+suffix), w.read("cp2", dir+"node-cp2"+suffix))
			}

			w.Host("cp2").Remove(dir + "node-cp1.pem")
			w.Host("cp2").Remove(dir + "node-cp1-key.pem")
			w.put("cp2", "node-cp1", newCA().issue("etcd-node-cp1"))
			noted(t, w.sync().Warnings, code.ClientUserChanges)
		})
	}
}
