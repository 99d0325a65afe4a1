package pki

import (
	"os"
	"strings"
)

// Retired returns the CAs that finished rotations have replaced, without their keys.
// A file that cannot be read is passed over.
func (f *Directory) Retired() []*CA {
	entries, _ := os.ReadDir(f.Dir)
	var retired []*CA
	for _, e := range entries {
		stem, isPEM := strings.CutSuffix(e.Name(), ".pem")
		if !isPEM || !oldStem.MatchString(stem) {
			continue
		}
		data, _ := os.ReadFile(f.Path(e.Name()))
		chain, err := ParseCerts(data)
		if err != nil {
			continue
		}
		inForce := f.CA != nil && f.CA.Has(chain[0]) || f.Next != nil && f.Next.Has(chain[0])
		if !inForce {
			retired = append(retired, &CA{Chain: chain})
		}
	}
	return retired
}
