package etcd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

const (
	envTrustedCA     = "ETCD_TRUSTED_CA_FILE"
	envPeerTrustedCA = "ETCD_PEER_TRUSTED_CA_FILE"
	envListenHTTP    = "ETCD_LISTEN_CLIENT_HTTP_URLS"
)

// readNamedPaths looks on each host for the paths that flags name: its own, and
// those that it could inherit or be given. It asks nothing where there are none.
func (c *cluster) readNamedPaths(ctx context.Context) {
	hosts := filter(c.reachable(), func(h *Host) bool { return h.frozen == "" })
	var shared []config.NamedPath
	for _, h := range hosts {
		for _, env := range []map[string]string{h.stored(), h.settings(), c.hostSpec(h).Settings} {
			shared = append(shared, config.Paths(env, config.File)...)
		}
	}
	_ = eachHost(hosts, func(h *Host) error {
		var questions []transport.Query
		for _, p := range slices.Concat(shared, c.unmanagedCredentials(h, overlay(h.stored(), c.hostSpec(h).Settings))) {
			questions = append(questions, transport.Query{Want: transport.Stat, Name: p.Path})
		}
		if client, peer := h.stored()[envTrustedCA], h.stored()[envPeerTrustedCA]; client != peer && client != "" && peer != "" {
			questions = append(questions, transport.Query{Want: transport.Hash, Name: client}, transport.Query{Want: transport.Hash, Name: peer})
		}
		if len(questions) > 0 {
			h.named, h.Err = c.read(ctx, h, questions)
		}
		return nil
	})
}

// unmanagedCredentials returns the certificates and keys in env that a sync does not write.
func (c *cluster) unmanagedCredentials(h *Host, env map[string]string) []config.NamedPath {
	l := c.spec.Certs.Layout.For(h.Name)
	managed := []string{l.MemberCA, l.Server.Cert, l.Server.Key, l.Peer.Cert, l.Peer.Key}
	return filter(config.Paths(env, config.Credential), func(p config.NamedPath) bool { return !slices.Contains(managed, p.Path) })
}

// refuseUnstartable blocks on flags with which etcd would not start on a host.
func (c *cluster) refuseUnstartable(a *agenda, h *Host, env map[string]string) {
	for _, p := range slices.Concat(config.Paths(env, config.File), c.unmanagedCredentials(h, env)) {
		info, asked := h.named[transport.Query{Want: transport.Stat, Name: p.Path}]
		if asked && !info.Exists {
			a.Block(code.FlagFileMissing, h.Name, fmt.Sprintf("%s needs %s, which this host lacks, so etcd would not start", p.Flag, p.Path),
				"put it there as the other members have it, or remove that setting")
		}
	}
	for _, flag := range []string{"discovery", "discovery-srv", "discovery-endpoints"} {
		hasPeerList := env[envInitialCluster] != "" || h.Member == nil
		if hasPeerList && c.hostSpec(h).Settings[config.Variable(flag)] != "" {
			a.Block(code.FlagConflict, h.Name, "etcd does not start with both "+flag+" and initial-cluster, which Keelson gives it", "do not set "+flag)
		}
	}
}

// refuseUnreproducible blocks on what a new member would need to match of a
// donor's settings, and cannot be given.
func refuseUnreproducible(a *agenda, donor *Host, env map[string]string) {
	const remedy = "add the member with the tool that built the cluster"
	for _, flag := range slices.Concat(config.Unreproducible(env), donor.unknownFlags()) {
		a.Block(code.FlagNotUnderstood, donor.Name, "it runs with "+flag+", which Keelson cannot set up on another host", remedy)
	}
	client := donor.named.about(transport.Hash, env[envTrustedCA])
	peer := donor.named.about(transport.Hash, env[envPeerTrustedCA])
	if client.SHA256 != peer.SHA256 {
		a.Block(code.FlagNotUnderstood, donor.Name, "its peer-trusted-ca-file differs from its trusted-ca-file, and Keelson issues a new member's certificates from one CA", remedy)
	}
}

// commandLine returns the flags that a member's unit passes to etcd, sorted and
// named as variables. Unlike a variable, one that etcd does not know stops it.
func (h *Host) commandLine() []string {
	return slices.Sorted(maps.Keys(flagSettings(h.unit.ExecStart)))
}

// unknownFlags returns those on its command line that no release in the table has.
func (h *Host) unknownFlags() []string {
	var unknown []string
	for _, variable := range h.commandLine() {
		if _, ok := config.Lookup(variable); !ok {
			unknown = append(unknown, config.FlagName(variable))
		}
	}
	return unknown
}

// refuseCommandLine blocks on flags in a member's unit that another release may not take.
func refuseCommandLine(a *agenda, h *Host, version string) {
	remedy := "take it out of the unit, or move it into " + h.EnvFile
	for _, flag := range h.unknownFlags() {
		a.Block(code.FlagNotUnderstood, h.Name, fmt.Sprintf("its unit gives %s, which etcd %s may not have", flag, version), remedy)
	}
	for _, variable := range h.commandLine() {
		if f, ok := config.Lookup(variable); ok && !f.In(minorOf(version)) {
			a.Block(code.FlagNotInVersion, h.Name, fmt.Sprintf("its unit gives %s, which etcd %s does not have", f.Name, version), remedy)
		}
	}
}

// httpURL returns where a member serves /version, if not on its client URL: with
// listen-client-http-urls, that one speaks gRPC alone.
func httpURL(env map[string]string) string {
	advertised := hostOf(firstOf(splitList(env[envClientURLs])))
	urls := splitList(env[envListenHTTP])
	for _, u := range urls {
		// Prefer the host that the member's certificate and the control node are known to work with.
		if at := withHost(u, advertised); covers(u, at) {
			return at
		}
	}
	return firstOf(urls)
}

// probeHTTPPorts finds out whether members with a port of their own for HTTP answer on it.
func (c *cluster) probeHTTPPorts(ctx context.Context) {
	_ = eachHost(c.state.Hosts, func(h *Host) error {
		if h.running() && h.askErr == nil && h.endpoint().httpURL != "" {
			_, h.httpErr = c.api.clusterVersion(ctx, h.endpoint())
		}
		return nil
	})
}

// refuseSilentHTTPPort blocks a change of version that could not read the cluster version.
func refuseSilentHTTPPort(a *agenda, h *Host) {
	if h.httpErr != nil {
		a.Block(code.ClusterVersionUnreadable, h.Name, "listen-client-http-urls gives no URL at which the control node can read the cluster version: "+h.httpErr.Error(),
			"add one on the member's own address")
	}
}

// withHost returns a URL with another host, and the same scheme and port.
func withHost(url, host string) string {
	scheme, _, _ := strings.Cut(url, ":")
	return scheme + strings.TrimPrefix(httpsURL(host, portOf(url)), "https")
}

// refuseSelfSigned blocks a rotation of a member whose certificate no CA issued.
func refuseSelfSigned(a *agenda, h *Host) {
	for _, flag := range config.Unreproducible(h.settings()) {
		if strings.HasSuffix(flag, "auto-tls") {
			a.Block(code.FlagNotUnderstood, h.Name, "with "+flag+" it presents a certificate of its own making, which a rotation cannot replace or verify",
				"give it a certificate and key from the cluster's CA first")
		}
	}
}
