// Package controlplane audits and renews Kubernetes' own certificates and kubeconfigs, on
// clusters that kubeadm built, as Kubespray and KubeKey have it do.
//
// [Audit] only reads. [PlanRenew] renews the leaves, and [PlanRenewCA] also the CAs, each
// with the key that it has. They find the files through the components' own flags, and need
// neither an API server nor kubeadm. A CA's key is only ever held in memory.
//
// The client certificates of kubelets belong to package node.
package controlplane
