// Package lab boots throw-away hosts with real systemd and sshd, for tests that
// carry the build tag "lab". It needs Linux, root, and the tools that
// "scripts/lab install" provides; a missing one fails the test.
//
// A lab is a network of its own with no uplink. The controller, where the code
// under test stands, is a network namespace on it, and each host is a container
// that shares the machine's /usr, read-only. Any number of labs can run at once.
//
//	l := lab.New(t, lab.Options{})
//	hosts := l.Boot(t, lab.Specs("etcd", 3, inventory.Etcd)...)
//	plan, err := certs.PlanSync(ctx, l.Transport(t), certs.Spec{Inventory: l.Inventory(), PKI: l.PKI()})
//	...
//	out := hosts[0].Run(t, "ls", "/etc/ssl/etcd/ssl")
package lab
