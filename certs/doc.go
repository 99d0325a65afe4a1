// Package certs looks after etcd's certificates: it works out what each host
// needs, and sends it that alone. The CA's key never leaves the control node.
//
//   - [PlanSync] makes or loads the CA, and issues, repairs and renews certificates.
//   - [Audit] reports on what the hosts hold, and changes nothing.
//   - [PlanAdopt] takes over the CA of a cluster that another tool built.
//   - [ClientTLS] lets the control node call etcd.
//
// Each takes a [Spec], in which a [Layout] says where the files go, unless that
// is to be detected. The CA may be the control node's own, an intermediate, a [crypto.Signer] or an [IssueFunc];
// or the certificates may come ready-made from a [SupplyFunc].
//
// The package needs only a Transport and never calls etcd, so it works when
// every certificate has expired. Rotating the CA restarts etcd, and so is
// [github.com/keelson/keelson/etcd.PlanRotateCA].
package certs
