package code

import "github.com/keelson/keelson"

// Codes for the recovery of a whole cluster.
const (
	// AdminKubeconfig says where a kubeconfig is with which the recovered cluster was reached.
	AdminKubeconfig keelson.Code = "admin-kubeconfig"
	// BeyondRecovery means that etcd needs a restore, a removal or a replacement, which a recovery never makes.
	BeyondRecovery keelson.Code = "beyond-recovery"
)
