// Package node brings back kubelets whose credentials are dead.
//
// [Diagnose] says what is wrong with each node. [PlanRebootstrap] picks the
// smallest repair for each, up to a new bootstrap with backup, cordon, drain and
// approval. [PlanApprove] only approves the requests for which kubelets wait.
// All three start from [Inspect].
//
// Hosts are reached through a Transport, and the API server through a
// [Cluster]. Package [github.com/keelson/keelson/node/kube] provides one
// on client-go, and [github.com/keelson/keelson/node/nodetest] a simulated
// one. This package compiles no Kubernetes code.
//
// A certificate signing request (CSR) is approved only if it passes [CheckCSR].
// Every other request is left as it is.
package node
