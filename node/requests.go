package node

import (
	"crypto"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// A request is a CSR that claims to be for a node.
type request struct {
	CSR
	key crypto.PublicKey
}

// awaited says that the kubelet waits for the request. It is empty for nil.
func (r *request) awaited() string {
	if r == nil {
		return ""
	}
	return "the kubelet waits for " + r.Name
}

// byNode groups CSRs by the node that they name, newest first. It drops those
// that name no node.
func byNode(csrs []CSR) map[string][]request {
	nodes := make(map[string][]request)
	for _, csr := range csrs {
		req, err := parseRequest(csr.Request)
		if err != nil {
			continue
		}
		if name, ok := strings.CutPrefix(req.Subject.CommonName, nodeUserPrefix); ok {
			nodes[name] = append(nodes[name], request{csr, req.PublicKey})
		}
	}
	for _, list := range nodes {
		slices.SortStableFunc(list, func(a, b request) int { return b.Created.Compare(a.Created) })
	}
	return nodes
}

// A Refusal says why a pending CSR that names a node is not approved.
type Refusal struct {
	// CSR is the object's name.
	CSR string `json:"csr"`
	// Reason is the check that it failed.
	Reason string `json:"reason"`
}

// retryGap is just under the quarter of an hour for which a kubelet waits on one
// request before it makes another.
const retryGap = 14 * time.Minute

// pick returns the request of one kind for which the kubelet waits, if any. It
// may be approved already. The refusals cover every other pending one.
func pick(requests []request, k kind, a Applicant) (*request, []Refusal) {
	var passed []request
	var refusals []Refusal
	refuse := func(r request, reason string) {
		if !r.Approved {
			refusals = append(refusals, Refusal{CSR: r.Name, Reason: reason})
		}
	}
	for _, r := range requests {
		if r.kind() != k || r.Denied {
			continue
		}
		if err := CheckCSR(r.CSR, a); err != nil {
			refuse(r, err.Error())
			continue
		}
		passed = append(passed, r)
	}
	if len(passed) == 0 {
		return nil, refusals
	}
	newest := passed[0]
	// Whoever holds a shared bootstrap token can ask in any node's name. If two
	// such requests are too close to be both the kubelet's, nothing says which is.
	contested := len(passed) > 1 && newest.Created.Sub(passed[1].Created) < retryGap && !pki.SamePublicKey(newest.key, passed[1].key)
	if contested && newest.Requester != nodeUserPrefix+a.Node {
		for _, r := range passed {
			refuse(r, fmt.Sprintf("%s and %s both claim to be the kubelet's, with different keys", newest.Name, passed[1].Name))
		}
		return nil, refusals
	}
	// Creation times are whole seconds, so among equals prefer one that still waits.
	if i := slices.IndexFunc(passed, func(r request) bool { return r.Created.Equal(newest.Created) && !r.Issued }); i > 0 {
		newest = passed[i]
	}
	for _, r := range passed {
		if r.UID != newest.UID {
			refuse(r, "the kubelet has made a newer request, "+newest.Name)
		}
	}
	return &newest, refusals
}

// clockSlack covers creation times and clock readings that are truncated to the second.
const clockSlack = 3 * time.Second

// applicant returns the facts about the kubelet on h, against which requests are checked.
func (h *Host) applicant(bootstrapper string, extraSANs []string, requests []request) Applicant {
	a := Applicant{
		Node:         h.Node,
		Bootstrapper: bootstrapper,
		Names:        []string{h.Node, h.hostname},
		Blocking:     h.settings.rotationOff || h.unit.Type == "notify" && h.unit.Active == "activating",
	}
	if h.named.node() == "" {
		a.User = h.named.Subject
	}
	for _, addr := range h.addresses {
		// kube-proxy in IPVS mode puts the API server's service address on every
		// host. A certificate for it would let the holder pose as the API server.
		ofAPIServer := !h.controlPlane && h.probe.covers(addr) && addr != h.defaultAddress
		if !addr.IsLoopback() && !ofAPIServer {
			a.Addresses = append(a.Addresses, addr)
		}
	}
	for _, san := range extraSANs {
		if addr, err := netip.ParseAddr(san); err == nil {
			a.Addresses = append(a.Addresses, addr)
		} else {
			a.Names = append(a.Names, san)
		}
	}
	if !h.Started.IsZero() {
		a.Started = h.Started.Add(-h.Skew - h.clockError - clockSlack)
	}
	// A blocking bootstrap reuses the stored key, and makes one only without it.
	a.PendingKey = publicKey(h.files[h.Layout.pendingKey()].Data)
	stored := publicKey(h.files[h.Layout.current(client)].Data)
	if slices.ContainsFunc(requests, func(r request) bool { return !r.Issued && !r.Denied && pki.SamePublicKey(r.key, stored) }) {
		a.PendingKey = stored
	}
	return a
}
