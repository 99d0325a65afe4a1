package inventory_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

// large returns a Kubespray inventory in which each host has three variables,
// and is named again in its role's group.
func large(format string, hosts int) string {
	var b strings.Builder
	each := func(from, to int, line string) {
		for i := from; i < to; i++ {
			tail := fmt.Sprintf("%d.%d.%d", i>>16, i>>8&255, i&255)
			b.WriteString(strings.ReplaceAll(strings.ReplaceAll(line, "NAME", fmt.Sprint("node", i)), "TAIL", tail))
		}
	}
	roles := func(header, line string) {
		for _, g := range []struct {
			name     string
			from, to int
		}{{"etcd", 0, 5}, {"kube_control_plane", 0, 3}, {"kube_node", 5, hosts}} {
			fmt.Fprintf(&b, header, g.name)
			each(g.from, g.to, line)
		}
	}
	if format == "ini" {
		b.WriteString("[all:vars]\nansible_user=ops\nansible_become=true\n[all]\n")
		each(0, hosts, "NAME ansible_host=11.TAIL ip=10.TAIL access_ip=10.TAIL\n")
		roles("[%s]\n", "NAME\n")
		return b.String()
	}
	anchor, merge := "", ""
	if format == "yaml-merge" {
		anchor, merge = " &login", "      <<: *login\n"
	}
	b.WriteString("all:\n  vars:" + anchor + "\n    ansible_user: ops\n    ansible_become: true\n  hosts:\n")
	each(0, hosts, "    NAME:\n"+merge+"      ansible_host: 11.TAIL\n      ip: 10.TAIL\n      access_ip: 10.TAIL\n")
	b.WriteString("  children:\n")
	roles("    %s:\n      hosts:\n", "        NAME:\n")
	return b.String()
}

// BenchmarkLoad reads files of two sizes, so that ns/host shows whether time
// grows linearly. B/op counts all that is allocated, and so bounds the peak.
func BenchmarkLoad(b *testing.B) {
	for _, format := range []string{"ini", "yaml", "yaml-merge"} {
		for _, hosts := range []int{5_000, 50_000} {
			b.Run(fmt.Sprintf("%s/hosts=%d", format, hosts), func(b *testing.B) {
				path := write(b, large(format, hosts))
				b.ReportAllocs()
				for b.Loop() {
					inv, err := inventory.Load(path, inventory.Options{})
					if err != nil || len(inv.Hosts) != hosts || len(inv.Warnings) > 0 {
						b.Fatalf("Load: %v; want %d hosts and no warning", err, hosts)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*hosts), "ns/host")
			})
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	for _, hosts := range []int{5_000, 50_000} {
		b.Run(fmt.Sprintf("hosts=%d", hosts), func(b *testing.B) {
			inv := load(b, large("ini", hosts))
			for b.Loop() {
				if err := inv.Validate(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*hosts), "ns/host")
		})
	}
}
