// Package certs looks after etcd's certificates: it works out what each host
// needs, and sends it that alone. The CA's key never leaves the controller.
//
//   - [PlanSync] makes or loads the CA, and issues, repairs and renews pairs.
//   - [Audit] reports on what the hosts hold, and changes nothing.
//   - [PlanAdopt] takes over the CA of a cluster that another tool built.
//   - [ClientTLS] lets the controller call etcd.
//
// Each takes a [Spec], in which a [Layout] says where the files go. The CA may
// be the controller's own, an intermediate, a [crypto.Signer] or an [IssueFunc];
// or the pairs may come ready-made from a [SupplyFunc].
//
// The package needs only a Transport and never calls etcd, so it works when
// every certificate has expired. Rotating the CA restarts etcd, and so is
// [github.com/keelson/keelson/etcd.PlanRotateCA].
package certs
