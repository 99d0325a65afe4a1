package etcdtest

import (
	"fmt"
	"io/fs"
	"slices"
	"syscall"
)

// walSegment is the size of each file of the WAL. etcd allocates the next one
// ahead of time, and panics when it needs that and it did not fit.
const walSegment = 64_000_000

// Starved lists the hosts, in order, on which a running server crashed because its
// disk had no room for another WAL segment of 64 MB.
func (s *Simulator) Starved() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle("")
	return slices.Clone(s.starved)
}

// starve crashes the servers whose disks are full. etcd itself would last until
// its WAL segment is full, which under load is a matter of seconds.
func (s *Simulator) starve() {
	for _, srv := range slices.Clone(s.servers) {
		if err := srv.roomFor(1); err != nil {
			s.starved = append(s.starved, srv.host.Name())
			srv.fail(err)
		}
	}
}

// roomFor fails unless so many further WAL segments fit.
func (s *server) roomFor(segments int64) error {
	if s.host.Free(s.config.walDir) >= segments*walSegment {
		return nil
	}
	cause := &fs.PathError{Op: "preallocate", Path: s.config.walDir, Err: syscall.ENOSPC}
	return fmt.Errorf("panic: failed to save Raft hard state and entries: %w", cause)
}

// roomToStart fails unless the WAL's next segment fits, and its first if it has none.
func (s *server) roomToStart() error {
	if s.host.Stat(s.config.walDir + logFile).Exists {
		return s.roomFor(1)
	}
	return s.roomFor(2)
}
