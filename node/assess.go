package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// An assessment is the judgement of one host that diagnosis and plans share.
type assessment struct {
	*Host
	findings []Finding
	refusals []Refusal
	// needs gives the reason for each certificate that has to be replaced.
	needs map[kind]string
	// waiting holds the request that would replace it, where the kubelet has made one.
	waiting map[kind]*request
	// dead reports that the kubelet cannot log in.
	dead bool
	// fromMemory reports that only the files are dead: the kubelet read them before
	// they were damaged, and works until it is restarted.
	fromMemory bool
	// repoint is the reason to rewrite the live kubeconfig, if any.
	repoint string
	// newCA reports that the kubelet must be told of another CA.
	newCA bool
	// foreignSANs are in the serving certificate, and would be refused in a request for the next.
	foreignSANs []string
	// unknown is why the host could not be judged, if so.
	unknown *obstacle
}

// assess judges a host. It is a pure function of what was inspected.
func assess(h *Host, info ClusterInfo, spec Spec) *assessment {
	a := &assessment{Host: h, needs: make(map[kind]string), waiting: make(map[kind]*request)}
	if h.standalone() {
		return a
	}
	a.unknown = h.whyUnknown(info)
	if a.unknown != nil {
		a.add(Unknown, strings.TrimPrefix(a.unknown.cause.Error(), h.Name+": "), a.unknown.remedy)
		return a
	}
	a.checkClockAndServer(spec)
	if h.live.usesCertificate() {
		a.checkClient(info, spec)
	}
	if h.settings.servingCSR {
		a.checkServing(info, spec)
	}
	a.checkRequests(spec)
	a.checkKubelet()
	a.checkLeftovers()
	return a
}

// inAnotherCluster reports a host whose API server is not the one that we asked. To the
// wrong cluster every healthy node looks as if its CA had been replaced.
func (h *Host) inAnotherCluster(info ClusterInfo) bool {
	accepted := h.bootstrapper != "" || h.client.usable(h.now) && !h.clientRejected
	if !h.asked || accepted {
		return false
	}
	known := slices.ContainsFunc(h.Status.Addresses, h.owns)
	if len(h.probe.chain) == 0 || len(info.CA) == 0 {
		return h.clientRejected && !known
	}
	return h.probe.distrusts(info.CA) && (h.clientRejected || !known)
}

func (h *Host) owns(addr netip.Addr) bool { return hasAddress(h.addresses, addr) }

// whyUnknown returns why the host cannot be judged, or nil.
func (h *Host) whyUnknown(info ClusterInfo) *obstacle {
	switch err := h.Err; {
	case errors.Is(err, transport.ErrUnreachable):
		return &obstacle{code.OfHostError(err), err, "check that the host is up and can be logged in to"}
	case errors.Is(err, fs.ErrPermission):
		return &obstacle{code.OfHostError(err), err, "log in as root, or use sudo"}
	case errors.Is(err, errWrongLayout):
		return &obstacle{code.NodeLayoutMismatch, err, "correct the layout, or leave it to be detected"}
	case foundNoNode(err):
		return &obstacle{code.NodeLayoutMismatch, err, "name the layout, or leave the host out"}
	case err != nil:
		return &obstacle{code.HostUnreadable, err, "fix that and run again"}
	}
	if k := kindOf(h.files[h.Layout.Kubeconfig].Data); k != "" && k != "Config" {
		return refuse(code.NodeLayoutMismatch, "name the layout that the host has", "%s is a %s, not a kubeconfig", h.Layout.Kubeconfig, k)
	}
	if h.inAnotherCluster(info) {
		return refuse(code.NodeOfAnotherCluster, "use a kubeconfig for the host's cluster, with the CA that signed "+h.Server,
			"the host seems to belong to another cluster than the one at %s", endpoint{Server: info.Server}.shown())
	}
	return nil
}

func (a *assessment) add(p Problem, evidence, remedy string) {
	a.findings = append(a.findings, Finding{p, evidence, remedy})
}

// find returns the first finding of any of the problems, or nil.
func (a *assessment) find(problems ...Problem) *Finding {
	if i := slices.IndexFunc(a.findings, func(f Finding) bool { return slices.Contains(problems, f.Problem) }); i >= 0 {
		return &a.findings[i]
	}
	return nil
}

func (a *assessment) need(k kind, p Problem, evidence string) {
	a.needs[k] = evidence
	a.add(p, evidence, remedyRebootstrap)
}

func (a *assessment) checkClockAndServer(spec Spec) {
	if a.Skew.Abs() > spec.MaxSkew {
		way, other := "ahead of", "the control node's"
		if a.Skew < 0 {
			way = "behind"
		}
		if a.asked {
			other = "the API server's"
		}
		a.add(ClockSkew, fmt.Sprintf("the host's clock is %v %s %s", a.Skew.Abs().Round(time.Second), way, other),
			"set the clock; the kubelet judges its certificates by it")
	}
	switch p := a.probe; {
	case p.err != nil && a.localProxy && a.reportsReady(a.Status):
		// The kubelet gets through. A transport that dials directly has tried the control node's loopback.
	case p.err != nil:
		a.add(APIUnreachable, fmt.Sprintf("the host cannot reach %s: %s", a.Server, strings.TrimPrefix(p.err.Error(), a.Name+": ")),
			"check the network, and the balancer or proxy at that address")
	case len(p.chain) > 0 && a.now.After(p.chain[0].NotAfter):
		a.add(APIExpired, fmt.Sprintf("the certificate of %s expired on %s", a.Server, date(p.chain[0].NotAfter)), remedyAPIExpired)
	}
}

func (a *assessment) checkClient(info ClusterInfo, spec Spec) {
	problem, evidence := a.client.fault(client, a.now, spec.ExpiryWindow)
	distrusted := !a.endpoint.Insecure && a.probe.distrusts(a.trust)
	fromOldCA := distrusted && signedBy(a.client.chain, a.trust)
	rejected := a.clientRejected || !a.asked && fromOldCA
	if rejected && (problem == "" || problem == NearExpiry) {
		problem = ReplacedCA
		evidence = fmt.Sprintf("the client certificate in %s is from a CA that the API server no longer trusts", a.client.Path)
	}
	misnamed := a.client.ofAnotherNode(a.Node) && a.Node == a.ownName()
	if misnamed && (problem == "" || problem == NearExpiry) {
		problem = ClientMissing
		evidence = fmt.Sprintf("the client certificate in %s is node %s's", a.client.Path, a.client.node())
	}
	if problem != "" {
		a.need(client, problem, evidence)
		a.dead = problem != NearExpiry
		a.fromMemory = (problem == ClientMissing || problem == KeyMismatch) && a.reportsReady(a.Status)
	}
	// A CA renewed with its old key verifies the same certificates, but the kubelet checks the dates of its own copy.
	copyExpired := !a.endpoint.Insecure && !distrusted && a.probe.distrusts(unexpired(a.trust, a.now))
	caRenewed := a.asked && copyExpired && !a.probe.distrusts(unexpired(info.CA, a.now))
	if caRenewed {
		a.repoint = "the CA in the kubelet's kubeconfig has expired, and the cluster has renewed it"
		a.add(ReplacedCA, a.repoint, remedyRebootstrap)
	}
	// Where no handshake could be tried, an unrelated CA is the only sign.
	unrelatedCA := len(a.probe.chain) == 0 && len(info.CA) > 0 && !shareCA(a.trust, info.CA)
	a.newCA = distrusted || caRenewed || a.dead && unrelatedCA
	if distrusted {
		a.repoint = fmt.Sprintf("%s is not signed by the CA in the kubelet's kubeconfig", a.Server)
		if problem != ReplacedCA {
			a.add(ReplacedCA, a.repoint, remedyRebootstrap)
		}
	}
	if !a.dead && a.client.Path != a.named.Path && !a.named.usable(a.now) {
		_, why := a.named.fault(client, a.now, spec.ExpiryWindow)
		a.repoint = fmt.Sprintf("%s, but the one in %s is valid", why, a.client.Path)
		a.add(StaleKubeconfig, a.repoint, remedyRebootstrap+", which repoints the kubeconfig and needs no CSR")
	}
	// An OpenShift 3 master embeds the administrator's certificate, which is its installer's to renew.
	embedsOwn := a.live.CertData != "" && a.named.node() != ""
	if embedsOwn && a.settings.rotationOn && !a.dead && a.repoint == "" {
		a.add(EmbeddedCertificate, fmt.Sprintf("%s embeds its certificate and does not follow rotation, so the kubelet will not start after %s",
			a.Layout.Kubeconfig, date(a.named.NotAfter)), remedyRebootstrap+", which repoints the kubeconfig and needs no CSR")
	}
	if a.dead && a.bootstrapErr != nil {
		a.add(BootstrapRejected, fmt.Sprintf("%s: %v", a.Layout.Bootstrap, a.bootstrapErr), remedyRebootstrap)
	}
}

func (a *assessment) checkServing(info ClusterInfo, spec Spec) {
	problem, evidence := a.serving.fault(serving, a.now, spec.ExpiryWindow)
	// Some clusters sign serving certificates with a CA of their own, so another
	// issuer is not enough to go by.
	suspect := a.newCA || a.clientRejected || a.health != nil && strings.Contains(a.health.Error(), "unknown authority")
	if problem == "" && a.dead && a.serving.ofAnotherNode(a.Node) {
		problem = ServingMissing
		evidence = fmt.Sprintf("the serving certificate in %s is node %s's", a.serving.Path, a.serving.node())
	}
	otherIssuer := len(info.CA) > 0 && !signedBy(a.serving.chain, info.CA)
	if problem == "" && suspect && otherIssuer {
		problem = ReplacedCA
		evidence = fmt.Sprintf("the serving certificate in %s is not from the cluster's CA", a.serving.Path)
	}
	if problem != "" {
		a.need(serving, problem, evidence)
	}
}

func (a *assessment) checkRequests(spec Spec) {
	applicant := a.applicant(a.bootstrapper, spec.SANs[a.Name], a.requests)
	for _, k := range []kind{client, serving} {
		r, refusals := pick(a.requests, k, applicant)
		a.refusals = append(a.refusals, refusals...)
		if r == nil || r.Issued || a.hasCollected(k, r) {
			continue
		}
		needed := a.needs[k] != ""
		renewal := applicant.isSelf(r.Requester) && (k == client || a.settings.servingCSR)
		switch {
		case !a.runsOrRestarts():
			a.refusals = append(a.refusals, Refusal{r.Name, "no kubelet is running that would collect the certificate"})
		case r.Approved && needed:
			a.waiting[k] = r
			a.add(AwaitingSigner, fmt.Sprintf("the %s request %s is approved, and has not been issued", k, r.Name), remedySigner)
		case r.Approved:
		case needed || renewal:
			a.waiting[k] = r
			a.add(AwaitingApproval, fmt.Sprintf("the kubelet waits for its %s request %s", k, r.Name), "approve it")
		default:
			a.refusals = append(a.refusals, Refusal{r.Name, "the kubelet has no use for it"})
		}
	}
	// A request that passed shows better than the old certificate what the kubelet asks for.
	if a.serving.node() == a.Node && a.waiting[serving] == nil {
		a.foreignSANs = applicant.foreignSANs(a.serving.leaf().DNSNames, a.serving.leaf().IPAddresses)
	}
	for i, f := range a.findings {
		servingRequested := a.waiting[serving] != nil && !a.dead && f.Evidence == a.needs[serving]
		requested := a.waiting[client] != nil || servingRequested
		if f.Remedy == remedyRebootstrap && requested && a.repoint == "" {
			a.findings[i].Remedy = "the kubelet has asked for a new one"
		}
	}
}

// checkKubelet reports what the credentials do not explain.
func (a *assessment) checkKubelet() {
	look := "see journalctl -u " + a.Layout.Unit + " on the host"
	switch {
	case a.dead || a.repoint != "":
		if a.lastLog != "" {
			f := cmp.Or(a.find(BootstrapRejected), a.find(ClientExpired, ClientMissing, KeyMismatch, ReplacedCA, StaleKubeconfig))
			f.Evidence += "; the kubelet last said: " + a.lastLog
		}
	case a.Started.IsZero():
		evidence := a.unitState()
		if a.lastLog != "" {
			evidence += "; it last said: " + a.lastLog
		}
		a.add(KubeletDown, evidence, look)
	case !a.asked:
	case !a.Status.Registered:
		a.add(NotReady, fmt.Sprintf("the cluster has no node %s", a.Node), "restart the kubelet, or give the node's name if it is another")
	case !a.Status.Ready:
		a.add(NotReady, "the node is not Ready: "+cmp.Or(a.Status.Message, "no reason is given"), look)
	case a.health != nil && a.needs[serving] == "":
		a.add(NotReady, a.health.Error(), "check that the API server can reach the kubelet's port")
	}
}

func (a *assessment) checkLeftovers() {
	var left []string
	if a.marker.present() {
		left = append(left, markerPath)
	}
	if a.Status.Marked {
		left = append(left, "its cordon")
	}
	if a.hasToken {
		left = append(left, "a bootstrap token")
	}
	if len(left) > 0 {
		a.add(Unfinished, "a repair has not finished, and has left "+strings.Join(left, " and "), remedyRebootstrap+" to finish it")
	}
}

// hasCollected reports that the host holds a working certificate for a request's key.
// The request was listed before the host was read, and may have been issued since.
func (a *assessment) hasCollected(k kind, r *request) bool {
	stored := a.stored(k)
	return a.needs[k] == "" && stored.usable(a.now) && pki.SamePublicKey(stored.leaf().PublicKey, r.key)
}
