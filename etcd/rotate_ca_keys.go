package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A heldCAKey is the old CA's key where an installer keeps it on a host, to sign with.
type heldCAKey struct {
	host string
	pair certs.Pair
	// key and cert are the two files. cert is the zero value if a sync writes it.
	key, cert transport.Info
}

// replacesCAKeys reports whether the installer's copies of the CA key follow the rotation.
func (r *rotation) replacesCAKeys() bool {
	return r.opts.ReplaceCAKeys || r.issuing.Layout.SignsOnHosts
}

// findCAKeys returns the copies of the old CA's key that are to be replaced on a host.
func (r *rotation) findCAKeys(s *hostread.Inquiry, host string) []heldCAKey {
	if !r.replacesCAKeys() {
		return nil
	}
	layout := r.issuing.Layout.For(host)
	var found []heldCAKey
	for _, pair := range layout.CAPairs {
		held := heldCAKey{host: host, pair: pair, key: s.About(transport.Contents, pair.Key)}
		if !slices.Contains([]string{layout.MemberCA, layout.ClientCA}, pair.Cert) {
			held.cert = s.About(transport.Contents, pair.Cert)
		}
		key, err := pki.ParseKey(held.key.Data, "")
		if err == nil && pki.Matches(r.old.Cert(), key) {
			found = append(found, held)
		}
	}
	return found
}

// givesCAKey reports whether the control node has the new CA's key, or will make it.
func (r *rotation) givesCAKey() bool { return r.next == nil || r.next.Key != nil }

// caKeySteps describes [rotationExecutor.replaceCAKeys].
func (r *rotationView) caKeySteps(b *planBuilder) []keelson.Step {
	var steps []keelson.Step
	for _, held := range r.caKeys {
		step := keelson.Step{ID: "ca-key", Host: held.host, Action: "give the installer the new CA's key", Reason: "it signs with the old one's", Details: []string{held.pair.Key}}
		if !r.givesCAKey() {
			step.Action, step.Reason = "delete the old CA's key", "it would not match the new CA, whose key the control node does not have"
			b.Warn(code.InstallerCA, "", "the hosts will hold no CA key, so their installer can no longer issue etcd's certificates", "renew them, and issue a new host's before it joins, with a certificate sync")
		}
		b.needs(writes(held.host, held.pair.Key, held.cert.Path)...)
		steps = append(steps, step)
	}
	return steps
}

// replaceCAKeys gives the new CA's key to each host that holds the old one's, or
// else deletes that. It runs once the hosts' CA files hold the new CA alone.
func (r *rotationExecutor) replaceCAKeys(ctx context.Context) error {
	r.enter("ca-key")
	for _, held := range r.caKeys {
		err := r.run.Change(held.host, "replace the CA's key", func() error {
			files, err := r.caKeyFiles(held)
			if err != nil {
				return err
			}
			return r.tr.Write(ctx, held.host, files...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// caKeyFiles returns the writes for one copy. The key goes last, as the old one is how a copy is found.
func (r *rotation) caKeyFiles(held heldCAKey) ([]transport.File, error) {
	replacement := func(old transport.Info, data []byte) transport.File {
		return transport.File{Path: cmp.Or(old.RealPath, old.Path), Mode: old.Mode.Perm(), Owner: old.Owner, Group: old.Group, Content: transport.Bytes(data)}
	}
	var files []transport.File
	if held.cert.Exists {
		files = append(files, replacement(held.cert, pki.EncodeCerts(r.next.Chain...)))
	}
	if r.next.Key == nil {
		return append(files, absent(held.pair.Key)), nil
	}
	data, err := pki.EncodeKey(r.next.Key, "")
	if err != nil {
		return nil, fmt.Errorf("the new CA's key: %w", err)
	}
	key := replacement(held.key, data)
	key.Mode &^= 0o007
	return append(files, key), nil
}
