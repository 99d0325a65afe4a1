// Package doctor checks and recovers a whole cluster: etcd's certificates, etcd,
// the control plane and the nodes.
//
// [Check] only reads. It puts together what the other packages report, separates
// root causes from what follows from them, and says what expires next. It needs
// nothing but an inventory: layouts are detected, and credentials are borrowed from
// the hosts and kept in memory.
//
// This is the only package that imports all the workflows, and with them gRPC and
// client-go.
package doctor
