package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
)

// A judge turns the reports of the parts into one. It is a pure function of the examination.
type judge struct {
	*examination
	faults, warnings []Finding
	expiries         []Expiry
}

func (e *examination) judge() *Report {
	j := &judge{examination: e}
	j.takeHosts()
	j.takeEtcdCerts()
	j.takeEtcd()
	j.takeControlPlane()
	j.takeNodes()
	for i, f := range j.faults {
		j.faults[i].Job = cmp.Or(f.Job, j.jobFor(f))
	}
	r := &Report{Time: e.now.UTC(), Etcd: e.etcd, Warnings: append([]Finding{}, j.warnings...), Expiries: append([]Expiry{}, j.expiries...)}
	r.Problems, r.Consequences = j.separateCauses()
	r.Parts, r.Next = j.summaries(), nextJob(r.Problems)
	slices.SortStableFunc(r.Expiries, func(a, b Expiry) int { return a.NotAfter.Compare(b.NotAfter) })
	return r
}

// fault records what is wrong, unless another part has found the same.
func (j *judge) fault(f Finding) {
	f.Text = strings.TrimPrefix(f.Text, f.Host+": ")
	if slices.Contains(hostErrors(), f.Code) {
		f.Part, f.Path = Hosts, ""
	}
	same := func(other Finding) bool {
		switch {
		case other.Host != f.Host:
			return false
		case other.Part == Hosts && f.Part == Hosts, other.Code == code.ClockSkew && f.Code == code.ClockSkew:
			return true
		}
		return other.Code == f.Code && other.Path == f.Path && (other.Text == f.Text || isAboutDates(f.Code))
	}
	if !slices.ContainsFunc(j.faults, same) {
		j.faults = append(j.faults, f)
	}
}

func (j *judge) warn(f Finding) {
	if !slices.Contains(j.warnings, f) {
		j.warnings = append(j.warnings, f)
	}
}

// found reports whether a host has a fault with one of the codes.
func (j *judge) found(host string, codes ...keelson.Code) bool {
	return slices.ContainsFunc(j.faults, func(f Finding) bool { return f.Host == host && slices.Contains(codes, f.Code) })
}

func (j *judge) takeHosts() {
	for _, host := range slices.Sorted(maps.Keys(j.unreachable)) {
		if err := j.unreachable[host]; err != nil {
			j.fault(Finding{Note: code.Note(code.OfHostError(err), host, err.Error(), "check that the host is up and can be logged in to")})
		}
	}
}

func (j *judge) takeEtcdCerts() {
	if j.etcdCerts == nil {
		return
	}
	// Installers give a worker etcd's files only for some network plugins.
	holdsFiles := map[string]bool{"": true}
	for _, host := range j.hostsWith(inventory.Etcd, inventory.ControlPlane) {
		holdsFiles[host] = true
	}
	for _, f := range j.etcdCerts.Findings {
		holdsFiles[f.Host] = holdsFiles[f.Host] || f.Key != nil && f.Mode != ""
	}
	findings := slices.DeleteFunc(slices.Clone(j.etcdCerts.Findings), func(f certs.Finding) bool {
		return !holdsFiles[f.Host] && f.Path != "" && f.Mode == "" && f.Code != code.StrayKeys
	})
	slices.SortStableFunc(findings, func(a, b certs.Finding) int { return cmp.Compare(a.Host, b.Host) })
	for _, f := range findings {
		if f.Cert != nil && f.Path != "" {
			isCA := f.Key == nil && f.Cert.Usages == nil
			j.takeDates(Expiry{f.Host, f.Path, EtcdCertificates, isCA, f.Cert.NotAfter}, f.Cert.NotBefore, j.spec.Etcd.Certs.RenewBefore)
		}
	}
	for _, f := range findings {
		text := strings.Join(f.Remarks, "; ")
		if f.Path != "" && !strings.HasPrefix(text, "/") {
			text = f.Path + ": " + text
		}
		finding := Finding{Note: code.Note(f.Code, f.Host, text, ""), Part: EtcdCertificates, Path: f.Path}
		endsWithItsCA := f.Key != nil && isAboutDates(f.Code) && j.found(f.Host, code.CAExpired, code.CAExpiresSoon)
		endsInAnOutage := isAboutDates(f.Code) || f.Code == code.CARotating || f.Code == code.CAFileChanged
		switch {
		case endsWithItsCA:
		case f.Severity == certs.Critical, f.Severity == certs.Warning && endsInAnOutage:
			j.fault(finding)
		case f.Severity == certs.Warning:
			j.warn(finding)
		}
	}
}

func (j *judge) takeControlPlane() {
	if j.controlPlane == nil {
		return
	}
	partOf := func(a controlplane.Authority) Part {
		if a == controlplane.EtcdCA && j.etcdCerts != nil {
			return EtcdCertificates
		}
		return ControlPlane
	}
	for _, c := range j.controlPlane.Certificates {
		// The diagnosis of the nodes knows which of its certificates a kubelet uses.
		if c.CA || c.Component != "kubelet" {
			j.takeDates(Expiry{c.Host, c.Path, partOf(c.Authority), c.CA, c.NotAfter}, c.NotBefore, j.spec.ControlPlane.RenewBefore)
		}
	}
	for _, f := range j.controlPlane.Problems {
		finding := Finding{Note: f.Note, Part: partOf(f.Authority), Path: f.Path}
		switch {
		case j.foundElsewhere(f):
		case f.Code == code.NoControlPlane:
			j.warn(finding)
		case f.Code == code.RestartNeeded && f.Component == "kubelet":
			finding.Job = JobRenewCA
			j.fault(finding)
		default:
			j.fault(finding)
		}
	}
}

// foundElsewhere reports whether a part that knows more has, or will have, the same finding.
func (j *judge) foundElsewhere(f controlplane.Finding) bool {
	return f.Code == code.KubeletCertificateDue || slices.ContainsFunc(j.faults, func(other Finding) bool {
		switch {
		case other.Host != f.Host:
			return false
		case f.Code == code.CertUnusable:
			return other.Path == f.Path && (other.Code == code.CertInvalid || other.Code == code.CAFileInvalid)
		case f.Code == code.ComponentDown && f.Component == "etcd":
			return layerOf(other) == layerMember || layerOf(other) == layerLeaderless
		}
		return other.Code == f.Code && other.Part == Etcd
	})
}

// etcdReports returns the report of each etcd cluster on the hosts.
func (j *judge) etcdReports() []*etcd.Report {
	if j.etcd == nil {
		return nil
	}
	return append([]*etcd.Report{j.etcd}, j.etcd.Neighbours...)
}

func (j *judge) takeEtcd() {
	for _, r := range j.etcdReports() {
		finding := func(n keelson.Note) Finding {
			if r == j.etcd {
				return Finding{Note: n, Part: Etcd}
			}
			n.Text = r.Unit + ": " + strings.TrimPrefix(n.Text, n.Host+": ")
			return Finding{Note: n, Part: Etcd, Job: JobEtcdStatus}
		}
		for _, n := range r.Problems {
			namedByAudit := isAboutDates(n.Code) && j.found(n.Host, code.CertExpired, code.CertExpiresSoon, code.CAExpired, code.CAExpiresSoon)
			if !namedByAudit && n.Code != code.NeighbourUnhealthy {
				j.fault(finding(n))
			}
		}
		for _, n := range r.Warnings {
			// A host that cannot be read does not say which member is its own.
			mayHaveAHost := n.Code == code.MemberWithoutHost && slices.ContainsFunc(j.faults, j.hidesEtcdHost)
			if !mayHaveAHost {
				j.warn(finding(n))
			}
		}
	}
}

func (j *judge) takeNodes() {
	if j.nodes == nil {
		return
	}
	if j.noKubeconfig != nil {
		note := code.Note(code.APINotAsked, "", "readiness and CSRs were not checked: "+j.noKubeconfig.Error(), "")
		note.Option = option.Cluster
		j.warn(Finding{Note: note, Part: Nodes})
	}
	for _, f := range j.nodes.Cluster {
		j.fault(Finding{Note: code.Note(codeOf(f.Problem), "", f.Evidence, f.Remedy), Part: ControlPlane})
	}
	for _, d := range j.nodes.Nodes {
		j.takeKubeletDates(d)
		for _, f := range d.Findings {
			finding := Finding{Note: code.Note(codeOf(f.Problem), d.Host, f.Evidence, f.Remedy), Part: Nodes}
			namedWithItsFile := isAboutDates(finding.Code) && j.found(d.Host, finding.Code)
			if !namedWithItsFile {
				j.fault(finding)
			}
		}
	}
}

func codeOf(p node.Problem) keelson.Code {
	codes := map[node.Problem]keelson.Code{
		node.ClientExpired:       code.KubeletCertExpired,
		node.ServingExpired:      code.KubeletCertExpired,
		node.NearExpiry:          code.KubeletCertExpiring,
		node.EmbeddedCertificate: code.KubeletCertEmbedded,
		node.BootstrapRejected:   code.BootstrapRejected,
		node.AwaitingApproval:    code.CSRAwaitingApproval,
		node.AwaitingSigner:      code.CSRAwaitingSigner,
		node.Unfinished:          code.NodeRepairUnfinished,
		node.ClockSkew:           code.ClockSkew,
		node.APIUnreachable:      code.APIUnreachable,
		node.APIExpired:          code.APIExpired,
		node.KubeletDown:         code.KubeletDown,
		node.NotReady:            code.NodeNotReady,
		node.Unknown:             code.HostUnreadable,
	}
	return cmp.Or(codes[p], code.KubeletCredentials)
}

// hostErrors returns the codes of a host about which nothing is known.
func hostErrors() []keelson.Code {
	return []keelson.Code{code.HostUnreachable, code.HostKeyUnknown, code.SudoPasswordMissing, code.PermissionDenied, code.HostUnreadable}
}
