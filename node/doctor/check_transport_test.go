package doctor

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func newTestReader() (*sharedReader, *transporttest.Hosts) {
	hosts := transporttest.New("a")
	for _, name := range []string{"/one", "/two"} {
		hosts.Host("a").WriteFile(name, []byte(name), 0o600)
	}
	return newSharedReader(hosts, &inventory.Inventory{Hosts: []inventory.Host{{Name: "a"}}}), hosts
}

// readAtOnce reads each file from a goroutine of its own, and returns how many got their content.
func readAtOnce(t *testing.T, r *sharedReader, names ...string) int {
	var wg sync.WaitGroup
	served := make(chan string, len(names))
	for _, name := range names {
		wg.Go(func() {
			infos, err := r.Read(t.Context(), "a", transport.Query{Want: transport.Contents, Name: name})
			if err == nil && string(infos[0].Data) == name {
				served <- name
			}
		})
	}
	wg.Wait()
	return len(served)
}

func TestReadsShareACommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, hosts := newTestReader()
		served := readAtOnce(t, r, "/one", "/two", "/one") + readAtOnce(t, r, "/two")
		if served != 4 || len(hosts.Calls()) != 1 {
			t.Errorf("%d were served by %v", served, hosts.Calls())
		}
	})
}

func TestABadQueryFailsOnlyItsOwnRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newTestReader()
		if served := readAtOnce(t, r, "/one", "/a\nb", "/two"); served != 2 {
			t.Errorf("%d were served", served)
		}
	})
}

func TestARememberedClockRunsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newTestReader()
		for range 2 {
			infos, err := r.Read(t.Context(), "a", transport.Query{Want: transport.Clock})
			if err != nil || time.Since(infos[0].Clock).Abs() > time.Second {
				t.Fatal(infos, err)
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestACheckCannotWrite(t *testing.T) {
	r, hosts := newTestReader()
	if err := r.Write(t.Context(), "a", transport.File{Path: "/three"}); err == nil || len(hosts.Calls()) > 0 {
		t.Errorf("got %v after %v", err, hosts.Calls())
	}
}
