package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// decide chooses the stages. It is a pure function of the survey.
func (s *survey) decide() *job.Builder {
	b := job.NewBuilder(recoverJob)
	for _, host := range slices.Sorted(maps.Keys(s.unreachable)) {
		b.Skip(code.OfHostError(s.unreachable[host]), host, s.unreachable[host], "recover again once it is back")
	}
	if len(s.foreign) > 0 {
		b.Warn(code.NoControlPlane, "", "kubeadm did not build this control plane, so its own certificates and kubeconfigs are not renewed, and its components not restarted",
			"renew those with its installer: on OpenShift 3, the playbook redeploy-certificates.yml")
	}
	s.refuse(b)
	if b.Blocked() {
		return b
	}
	unserved := slices.DeleteFunc(distinct(slices.Concat(s.certificates.Skipped, s.kubelets.Skipped, s.components.Skipped, s.nodes.Skipped)),
		func(n keelson.Note) bool { return s.unreachable[n.Host] != nil })
	if !s.changes() && !s.waits() {
		b.Skipped = append(b.Skipped, unserved...)
		b.Warnings = distinct(slices.Concat(b.Warnings, s.components.Warnings, s.nodes.Warnings, s.etcdProblems()))
		return b
	}
	// A stage may yet serve a host that it could not serve now.
	b.Warnings = distinct(slices.Concat(b.Warnings, without(s.certificates.Warnings, passingOfControlPlane()...),
		without(unserved, code.APIUnreachable), without(s.nodes.Warnings, passingOfNodes()...), s.beyondRecovery(s.etcd)))
	s.addStages(b)
	return b
}

// changes reports whether some stage has work already.
func (s *survey) changes() bool {
	return !s.certificates.Empty() || !s.kubelets.Empty() || !s.components.Empty() || !s.nodes.Empty()
}

// waits reports a part that is down for no reason that was found. It may be on its
// way back, after an interrupted run.
func (s *survey) waits() bool {
	apiServerDown := len(readyAmong(s.apiServers)) < len(s.apiServers)
	noLogin := s.loginErr != nil && len(s.controlPlanes) > 0
	return apiServerDown || noLogin || len(s.absentMembers(s.etcd)) > 0 || s.nodes.Err() != nil
}

// refuse blocks a run that could bring nothing back.
func (s *survey) refuse(b *job.Builder) {
	block := func(notes []keelson.Note) { b.Blockers = distinct(append(b.Blockers, notes...)) }
	block(s.certificates.Blockers)
	if !s.certificates.Empty() || !s.kubelets.Empty() {
		return // A restore would need these too.
	}
	block(s.components.Blockers)
	block(s.beyondRecovery(s.etcd))
	if s.loginErr != nil && s.components.Empty() {
		block(withCode(s.certificates.Skipped, code.SignatureNeeded))
	}
	if len(s.foreign) > 0 && certificateExpired(s.loginErr) {
		b.Block(code.APIExpired, "", "the API server's certificate has expired", "renew it with the cluster's installer, and recover again for the nodes")
	}
}

func (s *survey) addStages(b *job.Builder) {
	add := func(id, action, reason string, known ...*keelson.Plan) {
		step := keelson.Step{Action: action, Reason: reason}
		for _, plan := range known {
			step.Details = actionsByHost(plan.Steps)
			step.Pause = slices.ContainsFunc(plan.Steps, func(s keelson.Step) bool { return s.Pause })
		}
		b.Add(id, step)
	}
	renews := !s.certificates.Empty()
	if renews {
		add(stageCertificates, "renew certificates", "they have expired, or are due", s.certificates)
	}
	// A kubelet that has to be skipped now may only need its CA renewed.
	if !s.kubelets.Empty() || renews && len(s.kubelets.Skipped) > 0 {
		add(stageKubelets, "start the control planes' kubelets", "without one, a host runs no static pod", s.kubelets)
	}
	if s.kubeadm() {
		restarts := slices.DeleteFunc(slices.Clone(s.components.Steps), func(step keelson.Step) bool {
			return slices.ContainsFunc(s.certificates.Steps, func(o keelson.Step) bool { return o.ID == step.ID })
		})
		add(stageComponents, "restart what still uses older certificates", "not every component reloads them", &keelson.Plan{Steps: restarts})
	}
	if s.etcd != nil {
		add(stageEtcd, "wait for etcd's quorum", "the API servers need it")
		b.Steps[len(b.Steps)-1].Details = s.unexplainedAbsences()
	}
	if len(s.controlPlanes) > 0 || s.loginErr == nil {
		add(stageAPIServers, "wait for the API servers", "the nodes need them")
		known := s.nodes
		if renews {
			known = nothingToDo() // with a renewed CA, a repair may take another way
		}
		add(stageNodes, "repair the kubelets that need it", "the API server shows which those are", known)
	}
	if s.kubeadm() {
		add(stageCACopies, "update any older copy of a CA", "the one in cluster-info needs an API server")
	}
	add(stageHealth, "wait until all is healthy", "that is the proof")
}

// unexplainedAbsences names the members that do not serve, if no stage would bring them back.
func (s *survey) unexplainedAbsences() []string {
	if s.changes() {
		return nil
	}
	var lines []string
	for _, n := range s.absentMembers(s.etcd) {
		if n.Code == code.MemberDown && n.Host != "" {
			lines = append(lines, n.Host+": its etcd is down, and no step starts it")
		}
	}
	return lines
}

// actionsByHost gives a line for each host, with its steps.
func actionsByHost(steps []keelson.Step) []string {
	var hosts []string
	actions := map[string][]string{}
	for _, step := range steps {
		if step.Host == "" || strings.HasPrefix(step.ID, "back-up/") || strings.HasPrefix(step.ID, "issue/") {
			continue
		}
		if actions[step.Host] == nil {
			hosts = append(hosts, step.Host)
		}
		actions[step.Host] = append(actions[step.Host], step.Action)
	}
	var lines []string
	for _, host := range hosts {
		lines = append(lines, host+": "+strings.Join(actions[host], "; "))
	}
	return lines
}

func (s *survey) etcdProblems() []keelson.Note {
	if s.etcd == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.etcd.Problems), func(n keelson.Note) bool { return s.unreachable[n.Host] != nil })
}

// absentMembers returns what a report says of the members on reachable hosts that do not serve.
func (s *survey) absentMembers(report *etcd.Report) []keelson.Note {
	if report == nil {
		return nil
	}
	notes := withCode(report.Problems, code.MemberDown, code.MemberNotServing, code.QuorumLost)
	return slices.DeleteFunc(notes, func(n keelson.Note) bool { return s.unreachable[n.Host] != nil })
}

// beyondRecovery returns the reasons for which no certificate and no wait will make etcd take writes.
func (s *survey) beyondRecovery(report *etcd.Report) []keelson.Note {
	if report == nil {
		return nil
	}
	notes := withCode(report.Problems, code.TwoClusters, code.CorruptAlarm, code.NoSpaceAlarm)
	lost := slices.DeleteFunc(slices.Clone(s.members), func(host string) bool {
		wiped := slices.ContainsFunc(withCode(report.Problems, code.NotInstalled, code.ManifestMissing), func(n keelson.Note) bool { return n.Host == host })
		return !wiped && s.unreachable[host] == nil
	})
	served := report.Quorum || len(readyAmong(s.apiServers)) > 0 || s.loginErr == nil
	if left := len(s.members) - len(lost); !served && left <= len(s.members)/2 {
		text := fmt.Sprintf("etcd has no quorum without %s, which cannot be reached or have no member", strings.Join(lost, ", "))
		notes = append(notes, code.Note(code.BeyondRecovery, "", text, restoreRemedy))
	}
	return notes
}

const restoreRemedy = "bring a majority of the members back, or else restore a snapshot, which a recovery never does; then recover again"
