package etcdtest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// loadProgram reads the fake binary that an invocation starts.
func loadProgram(inv transporttest.Invocation) (program, *semver.Version, error) {
	text := inv.Executable
	if !strings.Contains(inv.Args[0], "/") && text == nil {
		var err error
		if text, err = inv.Host.ReadFile("/usr/local/bin/" + inv.Args[0]); err != nil {
			return program{}, nil, &transport.ExitError{Code: 127, Stderr: inv.Args[0] + ": not found"}
		}
	}
	var p program
	text, ok := bytes.CutPrefix(text, []byte(programHeader))
	if !ok || json.Unmarshal(text, &p) != nil || p.Arch != inv.Host.Arch() {
		return p, nil, &transport.ExitError{Code: 126, Stderr: inv.Args[0] + ": Exec format error"}
	}
	version, err := semver.StrictNewVersion(p.Version)
	if err != nil {
		return p, nil, fmt.Errorf("etcdtest: the release has the version %q: %w", p.Version, err)
	}
	return p, version, nil
}

// run is etcd, etcdctl or etcdutl as a command.
func (s *Simulator) run(_ context.Context, inv transporttest.Invocation) error {
	p, version, err := loadProgram(inv)
	if err != nil {
		return err
	}
	flags, words := parseFlags(inv.Args[1:])
	command, tool, minor := strings.Join(words, " "), p.Name, version.Minor()
	switch {
	case tool == "etcd" && flags.on("version"):
		fmt.Fprintf(inv.Stdout, "etcd Version: %s\nGit SHA: etcdtest\nGo OS/Arch: linux/%s\n", version, p.Arch)
		return nil
	case tool != "etcd" && command == "version":
		fmt.Fprintf(inv.Stdout, "%s version: %s\nAPI version: 3.%d\n", tool, version, minor)
		return nil
	case tool == "etcdutl" && minor == 5 && command == "check v2store":
		return s.checkV2(inv, flags)
	case len(words) == 3 && strings.HasPrefix(command, "snapshot restore ") && (tool == "etcdutl" || tool == "etcdctl" && minor < 6):
		return s.restore(inv.Host, version, words[2], flags)
	}
	return &transport.ExitError{Code: 1, Stderr: fmt.Sprintf("Error: unknown command %q for the simulated %s %s", strings.Join(inv.Args[1:], " "), tool, version)}
}

// checkV2 shares the real tool's traits: it cannot open a folder that is in
// use, and calls one without a log clean.
func (s *Simulator) checkV2(inv transporttest.Invocation, flags settings) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	walDir := cmp.Or(flags["wal-dir"], flags["data-dir"]+"/member/wal")
	t, found, err := s.readLog(inv.Host, walDir)
	switch {
	case flags["data-dir"] == "":
		return errors.New(`required flag(s) "data-dir" not set`)
	case err != nil:
		return err
	case slices.ContainsFunc(s.servers, func(o *server) bool { return o.host == inv.Host && o.config.walDir == walDir }):
		return errors.New("fileutil: file already locked")
	case found && s.clusters[t.Cluster].v2Verdict() != nil:
		return s.clusters[t.Cluster].v2Verdict()
	}
	fmt.Fprintln(inv.Stdout, "No custom content found in v2store.")
	return nil
}

func (s *Simulator) restore(h *transporttest.Host, version *semver.Version, file string, flags settings) error {
	known := []string{"name", "data-dir", "wal-dir", "initial-cluster", "initial-cluster-token", "initial-advertise-peer-urls"}
	if canBump, _ := semver.NewConstraint("~3.4.27 || >=3.5.10-0 || >=3.6.0-0"); canBump.Check(version) {
		known = append(known, "bump-revision", "mark-compacted")
	}
	for name := range flags {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown flag: --%s", name)
		}
	}
	bump, err := strconv.ParseInt(cmp.Or(flags["bump-revision"], "0"), 10, 64)
	if err != nil || bump < 0 || bump > 0 != flags.on("mark-compacted") {
		return errors.New("--mark-compacted required if --revision-bump > 0, and disallowed otherwise")
	}
	name, peerURLs := cmp.Or(flags["name"], "default"), flags.urls("initial-advertise-peer-urls", "http://localhost:2380")
	peers, err := flags.initialCluster(name, peerURLs)
	if err != nil {
		return err
	}
	dataDir := cmp.Or(flags["data-dir"], name+".etcd")
	walDir := cmp.Or(flags["wal-dir"], dataDir+"/member/wal")
	if len(h.Files(dataDir)) > 0 || version.Minor() == 4 && h.Stat(dataDir).Exists {
		return fmt.Errorf("data-dir %q not empty or could not be read", dataDir)
	}
	if h.Stat(walDir).Exists {
		return fmt.Errorf("wal-dir %q exists", walDir)
	}
	snapshot, err := h.ReadFile(file)
	if err != nil {
		return err
	}
	fresh := newCluster(peers, flags.token())
	if err := fresh.load(snapshot); err != nil {
		return err
	}
	if bump > 0 {
		// etcd counts from the last entry, which may lie below the snapshot's revision.
		fresh.revision = bump
		if n := len(fresh.log); n > 0 {
			fresh.revision += fresh.log[n-1].revision
		}
		fresh.compact(fresh.revision)
	}
	fresh.origin = fmt.Sprintf("%x+%d", sha256.Sum256(snapshot), bump)
	m := fresh.memberAt(peerURLs)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeData(h, dataDir, walDir, s.register(fresh, m.id), m, true)
	return nil
}
