package etcdtest

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/transport/transporttest"
)

// takeScheduledSnapshot stands in for the script that a member's timer runs.
func (s *Simulator) takeScheduledSnapshot(_ context.Context, inv transporttest.Invocation) error {
	h, dir := inv.Host, inv.Getenv("DIR")
	for _, variable := range []string{"CA", "CERT", "KEY", "TOOL"} {
		if name := inv.Getenv(variable); name != "" && !h.Stat(name).Exists {
			return fmt.Errorf("the member does not answer: open %s: no such file or directory", name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.servers, func(o *server) bool { return o.host == h && o.config.dataDir+databaseFile == inv.Getenv("DB") })
	if i < 0 {
		return errors.New("the member does not answer")
	}
	c := s.servers[i].cluster
	snapshot, err := c.snapshot(s.servers[i].member)
	if err != nil {
		return err
	}
	const margin = 256 << 20
	if h.Free(dir) < int64(len(snapshot))+margin {
		return errors.New("not enough disk space in " + dir)
	}
	name := func(stamp, revision string) string {
		return path.Join(dir, fmt.Sprintf("%s-%s-%x-r%s.db", inv.Getenv("STEM"), stamp, c.id, revision))
	}
	h.WriteFile(name(h.Now().UTC().Format("20060102T150405Z"), fmt.Sprint(c.revision)), snapshot, 0o600)
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(h.Files(dir))), func(file string) bool {
		matches, _ := path.Match(name("*", "*"), file)
		revision, _ := strconv.ParseInt(strings.TrimSuffix(file[strings.LastIndex(file, "r")+1:], ".db"), 10, 64)
		return !matches || revision > c.revision
	})
	keep, err := strconv.Atoi(inv.Getenv("KEEP"))
	for _, old := range own[:max(0, len(own)-max(keep, 1))] {
		h.Remove(old)
	}
	return err
}

// copyDatabase is "dd if=FILE" for a member's database, which on the host holds only a ticket.
func (s *Simulator) copyDatabase(_ context.Context, inv transporttest.Invocation) error {
	name, ok := strings.CutPrefix(strings.Join(inv.Args[1:min(2, len(inv.Args))], ""), "if=")
	if !ok {
		return errors.New("the simulated dd only reads a file")
	}
	data, err := inv.Host.ReadFile(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	var t ticket
	if strings.HasSuffix(name, databaseFile) && json.Unmarshal(data, &t) == nil && t.Cluster < len(s.clusters) {
		if m := s.clusters[t.Cluster].member(t.Member); m != nil {
			data, err = s.clusters[t.Cluster].snapshot(m)
			data = data[:len(data)-sha256.Size]
		}
	}
	if err == nil {
		_, err = inv.Stdout.Write(data)
	}
	return err
}
