// Package kubekey reads the hosts and groups of KubeKey's Cluster and Inventory files.
package kubekey

import (
	"slices"
	"strings"

	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// A File is a Cluster (KubeKey 1 to 3) or an Inventory (KubeKey 4).
type File struct {
	*declared.Inventory
	IsCluster bool
	// etcd holds the sections of that name in the Cluster, or in the Config of an Inventory.
	etcd []value.Field
}

// WithEtcd returns the inventory with the settings for etcd as each host's strongest variables.
func (f *File) WithEtcd() *declared.Inventory {
	inv := *f.Inventory
	if len(f.etcd) == 0 {
		return &inv
	}
	inv.Hosts = slices.Clone(inv.Hosts)
	for i, h := range inv.Hosts {
		inv.Hosts[i].Layers = append(slices.Clip(h.Layers), f.etcd)
	}
	return &inv
}

// IsConfig reports whether a document is KubeKey 4's Config.
func IsConfig(doc value.Field) bool { return isKubeKey(doc) && doc.Value.At("kind").Text == "Config" }

func isKubeKey(doc value.Field) bool {
	return strings.HasPrefix(doc.Value.At("apiVersion").Text, "kubekey.kubesphere.io/")
}

// IsManifest reports whether the documents are Kubernetes-style objects. Ansible
// would read one without complaint, as the groups "metadata" and "spec".
func IsManifest(docs []value.Field) bool {
	return slices.ContainsFunc(docs, func(doc value.Field) bool {
		return doc.Value.At("apiVersion").Kind == value.String || doc.Value.At("kind").Kind == value.String
	})
}

// Read reads the one Cluster or Inventory among the documents.
func Read(r *source.Reader, docs []value.Field) (*File, error) {
	var chosen *value.Field
	for i, doc := range docs {
		kind := doc.Value.At("kind").Text
		listsHosts := kind == "Cluster" || kind == "Inventory"
		if !listsHosts || !isKubeKey(doc) {
			continue
		}
		if chosen != nil {
			return nil, doc.Pos.Errorf("the file describes a second cluster here; keep one in each file")
		}
		chosen = &docs[i]
	}
	if chosen == nil {
		return nil, docs[0].Pos.Errorf("the file holds no KubeKey Cluster or Inventory (apiVersion kubekey.kubesphere.io/...); it starts with kind %q of %q",
			docs[0].Value.At("kind").Text, docs[0].Value.At("apiVersion").Text)
	}
	b := &builder{reader: r, index: map[string]int{}}
	spec := b.section(chosen.Value, "spec", value.Map)
	kind, version := chosen.Value.At("kind").Text, strings.TrimPrefix(chosen.Value.At("apiVersion").Text, "kubekey.kubesphere.io/")
	switch {
	case spec.Kind != value.Map:
		b.fail(chosen.Pos, `the %s has no "spec"`, kind)
	case kind == "Cluster" && (version == "v1alpha1" || version == "v1alpha2"):
		b.cluster(spec, version == "v1alpha1")
	case kind == "Inventory" && version == "v1":
		b.inventory(spec)
	default:
		b.fail(chosen.Pos, "version %q of KubeKey's %s is not known; Cluster v1alpha1 and v1alpha2, and Inventory v1, are", version, kind)
	}
	if b.err != nil {
		return nil, b.err
	}
	all := declared.Group{Name: "all"}
	for _, h := range b.inv.Hosts {
		all.Hosts = append(all.Hosts, h.Name)
	}
	b.inv.Groups = append([]declared.Group{all}, slices.DeleteFunc(b.inv.Groups, func(g declared.Group) bool { return g.Name == "all" })...)
	file := &File{Inventory: &b.inv, IsCluster: kind == "Cluster"}
	for i, doc := range docs {
		holdsSettings := file.IsCluster && chosen == &docs[i] || !file.IsCluster && IsConfig(doc)
		if etcd := doc.Value.At("spec").Get("etcd"); etcd != nil && holdsSettings {
			file.etcd = append(file.etcd, *etcd)
		}
	}
	return file, nil
}

// A builder fills an inventory, and keeps the first error.
type builder struct {
	reader *source.Reader
	inv    declared.Inventory
	index  map[string]int // of each host in inv.Hosts
	err    error
}

func (b *builder) fail(pos source.Pos, format string, args ...any) {
	if b.err == nil {
		b.err = pos.Errorf(format, args...)
	}
}

// spend reports whether to go on.
func (b *builder) spend(pos source.Pos, n int) bool {
	if b.err == nil {
		b.err = b.reader.Spend(pos, n)
	}
	return b.err == nil
}

// section returns an entry that must be a map or a list, or null.
func (b *builder) section(parent value.Value, key string, kind value.Kind) value.Value {
	if f := parent.Get(key); f != nil {
		return b.expect(*f, kind)
	}
	return value.Value{}
}

func (b *builder) expect(f value.Field, kind value.Kind) value.Value {
	switch {
	case f.Value.Kind == kind || f.Value.Kind == value.Null:
		return f.Value
	case kind == value.List:
		b.fail(f.Pos, `%s must be a list, with "- " before each item`, source.Quote(f.Key))
	default:
		b.fail(f.Pos, `%s must be a map, written "name: value"`, source.Quote(f.Key))
	}
	return value.Value{}
}

// name returns a name as it is written.
func (b *builder) name(f value.Field) string {
	if f.Value.Kind == value.Null || f.Value.Kind >= value.Vault {
		b.fail(f.Pos, "a name is expected here")
	}
	return f.Value.Text
}

func (b *builder) addHost(name string, pos source.Pos, vars []value.Field) {
	if i, taken := b.index[name]; taken {
		b.fail(pos, "host %s is already listed on line %d", source.Quote(name), b.inv.Hosts[i].Pos.Line)
		return
	}
	if len(b.inv.Hosts) == source.MaxHosts {
		b.fail(pos, "the inventory passes the limit of %d hosts", source.MaxHosts)
		return
	}
	h := declared.Host{Name: name, Pos: pos}
	if len(vars) > 0 {
		h.Layers = [][]value.Field{vars}
	}
	b.index[name] = len(b.inv.Hosts)
	b.inv.Hosts = append(b.inv.Hosts, h)
}
