package transporttest

// The faults that strike the host of a call, and last until the run has ended.
const (
	hostLost       fault = "finds its host powered off"
	diskFull       fault = "finds its host's disks full"
	diskNearlyFull fault = "is the last before its host's disks fill up to the reserve"
)

// faultsAt returns the faults that the scenario asks for at a call.
func (s Scenario) faultsAt(call Call) []fault {
	faults := []fault{failsBefore, failsAfter, cancelled, killed}
	if s.Hosts.Host(call.Host) == nil {
		return faults
	}
	if s.CheckDamaged != nil {
		faults = append(faults, hostLost, diskFull)
	}
	// No workflow can notice a disk that fills between its last look and its write.
	if s.Reserve > 0 && !isDiskProbe(call.Args) {
		faults = append(faults, diskNearlyFull)
	}
	return faults
}

func (f fault) damages() bool { return f == hostLost || f == diskFull || f == diskNearlyFull }

// damage makes a call, and brings the trial's fault upon its host.
func (tr *trial) damage(s Scenario, call Call, act func() error) error {
	h := s.Hosts.Host(call.Host)
	if tr.fault == diskNearlyFull {
		err := act()
		tr.setRepair(h.fillDisks(s.Reserve))
		return err
	}
	tr.checking.Lock()
	tr.damaged = true
	tr.checking.Unlock()
	if tr.fault == diskFull {
		tr.setRepair(h.fillDisks(0))
	} else if !h.Down() {
		h.SetDown(true)
		tr.setRepair(func() { h.SetDown(false) })
	}
	return act()
}

func (tr *trial) setRepair(repair func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.repair = repair
}

// undoDamage powers a lost host on or frees a filled disk, and lets systemd restart
// what crashed meanwhile.
func (tr *trial) undoDamage(s Scenario) {
	tr.mu.Lock()
	repair := tr.repair
	tr.mu.Unlock()
	if repair == nil {
		return
	}
	repair()
	for _, h := range s.Hosts.All() {
		if !h.Down() {
			h.RestartCrashed()
		}
	}
}
