package raftsnap

import (
	"bytes"
	"os"
	"testing"
)

// The file is from a lone member of etcd 3.5.36, run with --snapshot-count 2.
func TestARealSnapshotIsIntactUntilItIsDamaged(t *testing.T) {
	file, err := os.ReadFile("testdata/3.5.snap")
	if err != nil {
		t.Fatal(err)
	}
	if !Intact(file) || MayHoldV2Data(file) || HoldsHiddenV2Key(file) {
		t.Fatal("a sound snapshot with no v2 data is doubted")
	}
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 1
		if Intact(flipped) || Intact(file[:i]) {
			t.Fatalf("damage at byte %d goes unnoticed", i)
		}
	}
}
