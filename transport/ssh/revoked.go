package ssh

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/crypto/ssh"
)

// readRevoked reads the public keys of RevokedHostKeys. As in OpenSSH, a file
// that cannot be read refuses every host, since it might name any key.
func readRevoked(path string) ([]record, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading RevokedHostKeys: %w", err)
	}
	if bytes.HasPrefix(text, []byte("SSHKRL\n")) {
		return nil, fmt.Errorf("RevokedHostKeys: %s is a binary revocation list, which is not read: name a file of public keys, one on each line", path)
	}
	var records []record
	for i, line := range bytes.Split(text, []byte("\n")) {
		line = bytes.TrimSpace(line)
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		r := record{place: fmt.Sprintf("%s:%d", path, i+1), marker: "revoked"}
		r.key, _, _, _, err = ssh.ParseAuthorizedKey(line)
		if err != nil {
			return nil, fmt.Errorf("RevokedHostKeys: %s is not a public key", r.place)
		}
		if cert, ok := r.key.(*ssh.Certificate); ok {
			r.key = cert.Key
		}
		records = append(records, r)
	}
	return records, nil
}
