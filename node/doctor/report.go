package doctor

import (
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
)

// A Report is what [Check] found. It holds no secret.
type Report struct {
	// Time is when the check began, by the control node's clock.
	Time time.Time `json:"time"`
	// Parts sums up each part that was checked.
	Parts []Summary `json:"parts"`
	// Problems are the root causes, in the order in which to deal with them.
	Problems []Finding `json:"problems"`
	// Consequences are wrong too, but should end with the problem that causes them.
	Consequences []Finding `json:"consequences"`
	// Warnings are worth knowing, and do not count against [Report.OK].
	Warnings []Finding `json:"warnings"`
	// Next is the job to run first. It is empty if no job repairs any of the problems.
	Next Job `json:"next,omitempty"`
	// Expiries has every certificate that was read, the one that ends first at the top.
	Expiries []Expiry `json:"expiries"`
	// Etcd has the members' figures. It is nil if the inventory has no etcd host.
	Etcd *etcd.Report `json:"etcd,omitempty"`
}

// OK reports that there is no problem.
func (r *Report) OK() bool { return len(r.Problems) == 0 }

// A Part is one of the things that a check looks at.
type Part string

// The parts. Each depends on those before it.
const (
	// Hosts is whether the hosts can be read at all.
	Hosts Part = "hosts"
	// EtcdCertificates is etcd's CA, and the certificates of its members and clients.
	EtcdCertificates Part = "etcd-certificates"
	// Etcd is the members and their quorum.
	Etcd Part = "etcd"
	// ControlPlane is Kubernetes' own certificates, kubeconfigs and components.
	ControlPlane Part = "control-plane"
	// Nodes is the kubelets.
	Nodes Part = "nodes"
)

// A Summary is the state of one [Part].
type Summary struct {
	// Part is the part.
	Part Part `json:"part"`
	// OK reports that all its hosts were read, and that nothing was found wrong with it.
	OK bool `json:"ok"`
	// Text gives its figures, for a person.
	Text string `json:"text"`
}

// A Finding is one thing that is wrong, on one host or with the whole cluster.
type Finding struct {
	keelson.Note
	// Part is where it was found.
	Part Part `json:"part"`
	// Path is the file that it is about, if any.
	Path string `json:"path,omitempty"`
	// Job repairs it, or for some faults of etcd tells more. It is empty if it takes a person.
	Job Job `json:"job,omitempty"`
	// Cause is the root cause of a consequence, and nil otherwise.
	Cause *Cause `json:"cause,omitempty"`
}

// A Cause names the problems that a consequence follows from.
type Cause struct {
	// Part and Code are those of one or more of [Report.Problems].
	Part Part         `json:"part"`
	Code keelson.Code `json:"code"`
}

// A Job names the function to call about a [Finding]. Later releases may add jobs.
type Job string

// The jobs. None of them restores a snapshot or removes a member: that is a person's decision.
const (
	JobRecover     Job = "doctor.PlanRecover"
	JobRenew       Job = "controlplane.PlanRenew"
	JobRenewCA     Job = "controlplane.PlanRenewCA"
	JobAdopt       Job = "certs.PlanAdopt"
	JobSync        Job = "certs.PlanSync"
	JobRotateCA    Job = "etcd.PlanRotateCA"
	JobDefrag      Job = "etcd.PlanDefrag"
	JobSchedule    Job = "etcd.PlanSchedule"
	JobEtcdStatus  Job = "etcd.Status"
	JobRebootstrap Job = "node.PlanRebootstrap"
	JobApprove     Job = "node.PlanApprove"
)

// An Expiry is the end of a certificate. A file has at most two: that of a leaf, and
// that of its first CA to end.
type Expiry struct {
	// Host is empty for the control node.
	Host string `json:"host,omitempty"`
	// Path is the file, which may be a kubeconfig.
	Path string `json:"path"`
	// Part is what the certificate belongs to.
	Part Part `json:"part"`
	// CA reports that it is a CA's.
	CA bool `json:"ca"`
	// NotAfter is its end.
	NotAfter time.Time `json:"notAfter"`
}
