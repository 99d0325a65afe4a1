package etcd_test

import (
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
)

func TestAPlanJudgesTheMirrorAndTheChecksumsNames(t *testing.T) {
	const mirror = "http://127.0.0.1:1"
	pins := func(names ...string) map[string]string {
		sums := map[string]string{}
		for _, name := range names {
			sums[name] = strings.Repeat("0", 64)
		}
		return sums
	}
	for name, test := range map[string]struct {
		artifacts etcd.Artifacts
		refused   keelson.Code
	}{
		"no URL":             {etcd.Artifacts{Mirror: "127.0.0.1:1"}, code.ArchiveUnusable},
		"misspelt":           {etcd.Artifacts{Mirror: mirror, Checksums: pins("etcd-v3.6.17-linux-x86_64.tar.gz")}, code.ChecksumMissing},
		"for other releases": {etcd.Artifacts{Mirror: mirror, Checksums: pins("etcd-v3.7.0-rc.1-linux-arm64.tar.gz", "etcd-v3.6.17-darwin-amd64.zip")}, ""},
		"beside the right":   {etcd.Artifacts{Mirror: mirror, Checksums: pins("etcd-v3.6.17-linux-amd64.tar.gz", "notes.txt")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, 1)
				w.spec.Version, w.spec.Artifacts = v36, test.artifacts
				if test.refused == "" {
					must(t, w.plan().Err())
					return
				}
				w.blockedFor(test.refused, w.plan)
			})
		})
	}
}
