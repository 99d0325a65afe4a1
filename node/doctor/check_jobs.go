package doctor

import (
	"slices"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// nextJob returns the job of the first problem that has one, but a recovery before
// any other: it does what they would, and works while the cluster is down.
func nextJob(problems []Finding) Job {
	if slices.ContainsFunc(problems, func(f Finding) bool { return f.Job == JobRecover }) {
		return JobRecover
	}
	for _, f := range problems {
		if f.Job != "" {
			return f.Job
		}
	}
	return ""
}

// jobFor returns the job that repairs a fault, or "".
func (j *judge) jobFor(f Finding) Job {
	if f.Part == Nodes {
		return j.jobForNode(f)
	}
	renewable := j.controlPlane != nil && slices.ContainsFunc(j.controlPlane.Certificates, func(c controlplane.Certificate) bool {
		return c.Host == f.Host && c.Path == f.Path
	})
	switch f.Code {
	case code.CAExpired:
		return j.either(renewable, JobRecover, JobRotateCA)
	case code.CAExpiresSoon:
		return j.either(renewable, JobRenewCA, JobRotateCA)
	case code.CertExpired:
		return j.either(renewable, JobRecover, JobSync)
	case code.CertExpiresSoon, code.CertShortLived:
		return j.either(renewable, JobRenew, JobSync)
	case code.CertInvalid, code.CAFileInvalid:
		if f.Part == EtcdCertificates {
			return j.either(false, "", JobSync)
		}
	case code.CACopyStale:
		return JobRenewCA
	case code.RestartNeeded:
		if j.nodes != nil && len(j.nodes.Cluster) > 0 {
			return JobRecover // A renewal would wait for an API server that is down.
		}
		return JobRenew
	case code.CARotating:
		return JobRotateCA
	case code.BackupOverdue:
		return JobSchedule
	case code.NoSpaceAlarm, code.QuotaNearlyFull:
		return JobDefrag
	case code.MemberDown, code.MemberNotServing, code.QuorumLost, code.CorruptAlarm:
		return JobEtcdStatus
	}
	return ""
}

// either chooses between a job that signs with a key from the hosts, and one that needs
// the CA on the control node, and so has to wait for an adoption if it is not there.
func (j *judge) either(renewable bool, onHosts, onControlNode Job) Job {
	adopted := j.etcdCerts != nil && slices.ContainsFunc(j.etcdCerts.Findings, func(f certs.Finding) bool { return f.Host == "" })
	switch {
	case renewable:
		return onHosts
	case adopted:
		return onControlNode
	}
	return JobAdopt
}

func (j *judge) jobForNode(f Finding) Job {
	switch f.Code {
	case code.KubeletCertExpired, code.KubeletCredentials:
		apiServerDown := j.nodes != nil && len(j.nodes.Cluster) > 0
		if apiServerDown || slices.Contains(j.hostsWith(inventory.ControlPlane), f.Host) {
			return JobRecover
		}
		return JobRebootstrap
	case code.KubeletCertExpiring, code.KubeletCertEmbedded, code.CertShortLived, code.NodeRepairUnfinished:
		return JobRebootstrap
	case code.CSRAwaitingApproval:
		return JobApprove
	}
	return ""
}
