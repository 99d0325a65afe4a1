package driver

import "testing"

func TestImageTags(t *testing.T) {
	for _, tt := range []struct{ image, version, next string }{
		{"registry.invalid/etcd:3.5.21-0", "3.5.21", "r:3.6.17-0"},
		{"mirror:5000/etcd:3.5.4-2@sha256:ab", "3.5.4", "r:3.6.17-0"},
		{"mirror.invalid/coreos/etcd:v3.5.21", "3.5.21", "r:v3.6.17"},
		{"etcd:3.6.17-1", "3.6.17", "r:3.6.17-1"},
		{"etcd:3.7.0-rc.1-0", "3.7.0-rc.1", "r:3.6.17-0"},
		{"mirror:5000/etcd", "", "r:3.6.17-0"},
		{"etcd@sha256:ab", "", "r:3.6.17-0"},
	} {
		version, next := ImageVersion(tt.image), Retag("r", tt.image, "3.6.17")
		if version != tt.version || next != tt.next {
			t.Errorf("%s is version %q and leads to %s, want %q and %s", tt.image, version, next, tt.version, tt.next)
		}
	}
}
