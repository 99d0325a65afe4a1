package doctor

import (
	"cmp"
	"slices"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// A layer is a kind of fault. One can be caused only by those before it, so that
// whatever is folded away leaves a root cause.
type layer int

const (
	layerHost layer = iota
	layerInstall
	layerClock
	layerCA
	layerCertificate
	layerKubeletLogin
	layerKubelet
	layerMember
	layerQuorum
	layerLeaderless
	layerComponent
	layerAPI
	layerNodeAPI
	layerNode
	layerOther
	layerDueCA
	layerDue
)

func layerOf(f Finding) layer {
	switch f.Code {
	case code.NotInstalled:
		return layerInstall
	case code.ClockSkew:
		return layerClock
	case code.CAExpired, code.CANotYetValid, code.CAMismatch, code.CAFileInvalid, code.CADisputed:
		return layerCA
	case code.CertExpired, code.CertInvalid, code.CertUnusable, code.CertNotPresented, code.RestartNeeded:
		return layerCertificate
	case code.KubeletCertExpired, code.KubeletCredentials:
		return layerKubeletLogin
	case code.KubeletDown, code.ControlPlaneStopped:
		return layerKubelet
	case code.KubeletNeeded, code.MemberDown, code.MemberUnauthenticated, code.MemberUnreachable,
		code.ManifestMissing, code.NoForwarding, code.UserDenied:
		return layerMember
	case code.QuorumLost, code.QuorumUnknown:
		return layerQuorum
	case code.MemberNotServing, code.NoVoter:
		return layerLeaderless
	case code.ComponentDown:
		return layerComponent
	case code.APIUnreachable, code.APIExpired:
		if f.Host == "" {
			return layerAPI
		}
		return layerNodeAPI
	case code.NodeNotReady, code.BootstrapRejected, code.CSRAwaitingSigner:
		return layerNode
	case code.CAExpiresSoon, code.CACopyStale:
		return layerDueCA
	case code.CertExpiresSoon, code.CertShortLived, code.KubeletCertExpiring, code.KubeletCertEmbedded:
		return layerDue
	}
	if f.Part == Hosts {
		return layerHost
	}
	return layerOther
}

// separateCauses returns the faults that no other explains, and the rest, each with its root cause.
func (j *judge) separateCauses() (problems, consequences []Finding) {
	faults := slices.Clone(j.faults)
	slices.SortStableFunc(faults, func(a, b Finding) int { return cmp.Compare(layerOf(a), layerOf(b)) })
	problems, consequences = []Finding{}, []Finding{}
	for i, effect := range faults {
		cause := j.nearestCause(effect, faults[:i])
		// Members that are lost for no known reason leave a decision to take, so that stays in view.
		needsDecision := effect.Code == code.QuorumLost && slices.ContainsFunc(problems, j.losesMember)
		if cause == nil || needsDecision {
			problems = append(problems, effect)
			continue
		}
		kind := cause.kind()
		faults[i].Cause = cmp.Or(cause.Cause, &kind)
		consequences = append(consequences, faults[i])
	}
	return problems, consequences
}

// nearestCause returns the last of the faults, which are in order, that explains another, or nil.
func (j *judge) nearestCause(effect Finding, faults []Finding) *Finding {
	own := layerOf(effect)
	for i, cause := range slices.Backward(faults) {
		if layerOf(cause) < own && j.explains(cause, effect) {
			return &faults[i]
		}
	}
	return nil
}

// losesMember reports whether a fault keeps one of etcd's members from answering.
func (j *judge) losesMember(f Finding) bool {
	return layerOf(f) == layerMember || j.hidesEtcdHost(f)
}

func (j *judge) hidesEtcdHost(f Finding) bool {
	return f.Part == Hosts && slices.Contains(j.hostsWith(inventory.Etcd), f.Host)
}

// explains reports whether a fault of an earlier layer is reason enough for another.
// In doubt it says no: a fault that is shown needlessly costs less than a hidden one.
func (j *judge) explains(cause, effect Finding) bool {
	from, sameHost := layerOf(cause), cause.Host == effect.Host
	credentials := from == layerCA || from == layerCertificate
	etcdCredentials := credentials && cause.Part == EtcdCertificates
	kubernetesCredentials := credentials && cause.Part == ControlPlane
	kubeletStopped := sameHost && (from == layerKubelet || from == layerKubeletLogin)
	switch effect.Code {
	case code.CAFileInvalid, code.CertInvalid:
		// Another etcd that is missing there says nothing about these files.
		return sameHost && from == layerInstall && effect.Part == EtcdCertificates && slices.Contains(j.etcd.Problems, cause.Note)
	case code.KubeletDown:
		return sameHost && from == layerCA && kubernetesCredentials
	case code.KubeletNeeded:
		return kubeletStopped
	case code.MemberDown:
		return sameHost && etcdCredentials || kubeletStopped && j.runsInPod(effect.Host)
	case code.MemberUnauthenticated:
		return etcdCredentials && (sameHost || cause.Host == "") || sameHost && from == layerClock
	case code.QuorumLost, code.QuorumUnknown:
		return j.losesMember(cause)
	case code.MemberNotServing, code.NoVoter:
		quorumIsExplained := cause.Code == code.QuorumLost || cause.Code == code.QuorumUnknown && cause.Cause != nil
		mayBeOnThatHost := effect.Host == "" && j.hidesEtcdHost(cause)
		return quorumIsExplained || mayBeOnThatHost || sameHost && etcdCredentials
	case code.ComponentDown:
		return kubeletStopped || sameHost && (credentials || from == layerMember) || from == layerQuorum
	case code.APIExpired:
		return kubernetesCredentials || from == layerAPI
	case code.APIUnreachable:
		if effect.Host == "" {
			return kubernetesCredentials || from == layerQuorum || from == layerComponent
		}
		return from == layerAPI || sameHost && from == layerComponent
	case code.CSRAwaitingSigner:
		return kubernetesCredentials || from == layerComponent
	case code.NodeNotReady, code.BootstrapRejected:
		return kubeletStopped || sameHost && from == layerNodeAPI
	}
	return false
}

func (j *judge) runsInPod(host string) bool {
	return slices.ContainsFunc(j.etcd.Members, func(m etcd.MemberStatus) bool { return m.Host == host && m.Runtime == etcd.StaticPod })
}
