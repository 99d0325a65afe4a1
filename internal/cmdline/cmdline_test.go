package cmdline_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/cmdline"
)

func TestFlags(t *testing.T) {
	got := cmdline.Flags(strings.Fields(`/bin/etcd --name=a -name b --debug --peers=a=x,b=y --dir "/srv" --empty= -- --last`))
	want := map[string]string{"name": "b", "debug": "true", "peers": "a=x,b=y", "dir": "/srv", "empty": "", "last": "true"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
