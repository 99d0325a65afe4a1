package release

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson/keelson/internal/option"
)

// checksumBeside returns the hash that an archive in Dir must have.
func (s Source) checksumBeside(path string) (string, error) {
	name := filepath.Base(path)
	if sum, ok := s.Checksums[name]; ok {
		return parseChecksum(sum, name)
	}
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		sum, err := readChecksum(filepath.Join(dir, checksumFile), name)
		if sum != "" || err != nil {
			return sum, err
		}
		if dir == filepath.Clean(s.Dir) || dir == filepath.Dir(dir) {
			err := fmt.Errorf("%s cannot be verified: no %s beside it lists it; copy that file from the release, or give the checksum", path, checksumFile)
			return "", option.Suggest(option.Checksums, err)
		}
	}
}

// readChecksum returns what a checksum file says of name, or "" if nothing.
func readChecksum(path, name string) (string, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	sum, err := scanChecksum(f, name)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return sum, nil
}

// scanChecksum reads the output of sha256sum and returns the hash of name, or "".
func scanChecksum(r io.Reader, name string) (string, error) {
	var found string
	lines := bufio.NewScanner(io.LimitReader(r, 16<<20))
	for lines.Scan() {
		text, file, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff")), " ")
		file = strings.TrimLeft(file, " *")
		if file != name && !strings.HasSuffix(file, "/"+name) {
			continue
		}
		sum, err := parseChecksum(text, name)
		if err != nil {
			return "", err
		}
		if found != "" && found != sum {
			return "", fmt.Errorf("two different checksums are listed for %s", name)
		}
		found = sum
	}
	return found, lines.Err()
}

func parseChecksum(text, name string) (string, error) {
	sum, err := hex.DecodeString(strings.TrimPrefix(strings.TrimSpace(text), "sha256:"))
	if err != nil || len(sum) != sha256.Size {
		return "", fmt.Errorf("the checksum of %s is not 64 hexadecimal digits", name)
	}
	return hex.EncodeToString(sum), nil
}
