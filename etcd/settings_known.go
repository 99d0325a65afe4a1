package etcd

import (
	"maps"
	"slices"

	"github.com/keelson/keelson/etcd/internal/config"
)

func knownSetting(name string) bool {
	_, known := config.Lookup(name)
	_, respelt := config.Lookup(otherSpelling(name))
	return known || respelt
}

// remarkOnSettings warns of the caller's settings that will have no effect on a
// host that ends on a version. etcd itself would only log a line.
func (c *cluster) remarkOnSettings(a *agenda, h *Host, version string) {
	given := c.hostSpec(h).Settings
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] == "" {
			continue
		}
		left, _, err := translateSettings(map[string]string{name: given[name]}, version)
		switch {
		case !knownSetting(name):
			a.warn("", name+" is not a setting that etcd 3.4 to 3.7 list, and etcd ignores those that it does not know", "check the spelling")
		case err == nil && len(left) == 0:
			a.warn("", "etcd "+minorOf(version)+" has no use for "+name+"="+shown(name, given[name])+", so it is left out", "")
		}
	}
}
