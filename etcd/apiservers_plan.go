package etcd

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/code"
)

// A urlChange says what a job means for the members' client URLs.
type urlChange int

const (
	urlsIgnored urlChange = iota // the job has nothing to do with them
	urlsStay                     // they stay, though an API server may lag behind an earlier change
	urlsChange
)

// stored returns the flags with which it would start, as far as they are known.
func (s apiServer) stored() map[string]string {
	if s.pod.Live.Exists {
		return cmdline.Flags(s.pod.Container.Args)
	}
	return s.running
}

// planAPIServers ends a plan with the updates that were asked for, and with the notes on a change.
func (v *view) planAPIServers(b *planBuilder, servers []apiServer) {
	before := v.knownClientURLs()
	for _, s := range servers {
		stale := len(v.currentFlags(s.stored(), before))+len(v.currentFlags(s.running, before)) > 0
		concerned := stale || b.clientURLs == urlsChange && v.usesCluster(s.stored(), before)
		switch {
		case s.err != nil:
			b.Warn(code.OfHostError(s.err), s.host, "its API server is not updated: "+s.err.Error(), "")
		case !concerned:
		case !s.pod.Live.Exists || !v.spec.mayChange(s.host):
			b.Warn(code.APIServerNotUpdated, s.host, "its API server is not updated, as it is outside the limit or no static pod under a running kubelet", "give it the members' client URLs yourself")
		default:
			b.needs(writes(s.host, s.pod.Live.Path)...)
			step := keelson.Step{ID: "api-server", Host: s.host, Action: "give the API server the members' client URLs", Reason: "it does not find out by itself"}
			b.change(step, func(ctx context.Context, x *executor) error { return x.updateAPIServer(ctx, s.host, before) })
		}
	}
	if b.clientURLs == urlsChange {
		b.then(func(ctx context.Context, x *executor) error {
			x.noteClientURLs(ctx, before)
			return nil
		})
	}
}

// knownClientURLs returns those that the members have, or had when they last ran.
func (v *view) knownClientURLs() []string {
	urls := v.state.Endpoints()
	for _, h := range v.state.Hosts {
		urls = appendNew(urls, config.List(h.observed.Stored()[config.EnvClientURLs])...)
	}
	if d := v.spec.backedUp; d != nil {
		for _, m := range d.Members {
			urls = appendNew(urls, m.ClientURLs...)
		}
	}
	return urls
}

// overrideList matches the list of URLs in one entry of --etcd-servers-overrides.
var overrideList = regexp.MustCompile(`https?://[^,]+`)

// rewriteLists passes each of an API server's lists that names this cluster's members through
// rewrite, and returns the flags that this changes. A list of a load balancer, or of the loopback address, names none.
func (v *view) rewriteLists(flags map[string]string, before []string, rewrite func([]string) []string) map[string]string {
	known := slices.Concat(before, v.state.Endpoints())
	rewritten := func(list, separator string) string {
		urls := strings.Split(list, separator)
		if !slices.ContainsFunc(urls, func(u string) bool { return slices.Contains(known, u) }) {
			return list
		}
		return strings.Join(rewrite(urls), separator)
	}
	out := map[string]string{
		"etcd-servers":           rewritten(flags["etcd-servers"], ","),
		"etcd-servers-overrides": overrideList.ReplaceAllStringFunc(flags["etcd-servers-overrides"], func(list string) string { return rewritten(list, ";") }),
	}
	maps.DeleteFunc(out, func(flag, text string) bool { return text == flags[flag] })
	return out
}

// usesCluster reports whether an API server's flags name members of this cluster, other than as a stacked one's do.
func (v *view) usesCluster(flags map[string]string, before []string) bool {
	return len(v.rewriteLists(flags, before, func(urls []string) []string {
		if v.stacked(urls) {
			return urls
		}
		return nil
	})) > 0
}

// stacked reports whether a list is that of a kubeadm control plane, which calls its own member alone.
func (v *view) stacked(urls []string) bool {
	return len(urls) == 1 && slices.ContainsFunc(v.state.Hosts, func(h *Host) bool {
		return h.observed.Pod.StackedAPIServer && h.endpoint().URL == urls[0]
	})
}

// currentFlags returns those of an API server's flags whose lists are stale, as they should be.
func (v *view) currentFlags(flags map[string]string, before []string) map[string]string {
	return v.rewriteLists(flags, before, func(urls []string) []string {
		if v.stacked(urls) || len(v.state.Endpoints()) == 0 {
			return urls
		}
		current := filter(urls, func(u string) bool { return slices.Contains(v.state.Endpoints(), u) })
		for _, m := range v.state.voters() {
			if m.started() && !slices.ContainsFunc(m.ClientURLs, func(u string) bool { return slices.Contains(current, u) }) {
				current = append(current, m.ClientURLs[0])
			}
		}
		return current
	})
}

// clientURLNotes gives the endpoints after a change, and names each API server that lacks them.
// kubeadm's API servers each use their own host's member, and need no telling.
func (v *view) clientURLNotes(servers []apiServer, before []string) []keelson.Note {
	var notes []keelson.Note
	stacked := func(h *Host) bool { return h.observed.Pod.StackedAPIServer || len(h.observed.Pod.MissingSiblings) > 0 }
	if !slices.ContainsFunc(v.state.Hosts, stacked) {
		notes = append(notes, code.Note(code.ClientURLsChanged, "", "the client URLs are "+strings.Join(v.state.Endpoints(), ","),
			"see that etcd's clients have them, such as kube-apiserver's --etcd-servers, and whatever writes their settings, such as the ConfigMap kubeadm-config"))
	}
	for _, s := range servers {
		current := config.Overlay(v.currentFlags(s.running, before), v.currentFlags(s.stored(), before))
		for _, flag := range slices.Sorted(maps.Keys(current)) {
			notes = append(notes, code.Note(code.APIServerStale, s.host, "its API server's --"+flag+" is stale", "set it to "+current[flag]))
		}
	}
	return notes
}
