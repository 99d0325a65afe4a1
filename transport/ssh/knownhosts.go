package ssh

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// knownHosts reads known_hosts files as OpenSSH does, to which TestLabKnownHosts
// holds it. The reader in x/crypto, and github.com/skeema/knownhosts on top of it,
// fail a whole file over one line that OpenSSH skips, compare names by case, and
// accept the key of a @cert-authority line as a plain host key.
type knownHosts struct {
	mu    sync.Mutex
	files map[string]*hostsFile
}

func newKnownHosts() *knownHosts { return &knownHosts{files: map[string]*hostsFile{}} }

// A hostsFile is one file, as it was when last read.
type hostsFile struct {
	info     fs.FileInfo
	lines    int
	unended  bool                // the last line has no newline
	byName   map[string][]record // lines that list plain names
	patterns []record            // lines with wildcards or a hash
}

// A record is one line.
type record struct {
	place  string // file:line
	marker string // "", "cert-authority" or "revoked"
	hosts  []string
	key    ssh.PublicKey

	salt, hash []byte // in place of hosts
}

// lookup returns the records that the files have for a name. Revocations count
// whatever name they give.
func (k *knownHosts) lookup(paths []string, name string) ([]record, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.lookupLocked(paths, name)
}

func (k *knownHosts) lookupLocked(paths []string, name string) ([]record, error) {
	var found []record
	for _, path := range paths {
		f, err := k.load(path)
		if err != nil {
			return nil, fmt.Errorf("reading host keys: %w", err)
		}
		found = append(found, f.lookup(name)...)
	}
	return found, nil
}

func (f *hostsFile) lookup(name string) []record {
	found := slices.Clone(f.byName[name])
	for _, r := range f.patterns {
		if r.matches(name) {
			found = append(found, r)
		}
	}
	return found
}

// load returns a file, which it reads again if it has changed. An absent file
// is empty.
func (k *knownHosts) load(path string) (*hostsFile, error) {
	f := &hostsFile{byName: map[string][]record{}}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return nil, err
	}
	old := k.files[path]
	unchanged := old != nil && old.info.Size() == info.Size() && old.info.ModTime().Equal(info.ModTime())
	if unchanged {
		return old, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(text) {
		f.add(path, line)
	}
	f.info, k.files[path] = info, f
	return f, nil
}

// add takes in the next line, unless it is a comment or cannot be understood.
func (f *hostsFile) add(path string, line []byte) {
	f.lines++
	f.unended = !bytes.HasSuffix(line, []byte("\n"))
	r := record{place: fmt.Sprintf("%s:%d", path, f.lines)}
	fields := strings.Fields(string(line))
	if len(fields) > 0 && (fields[0] == "@revoked" || fields[0] == "@cert-authority") {
		r.marker, fields = fields[0][1:], fields[1:]
	}
	if len(fields) < 3 || strings.ContainsAny(fields[0][:1], "#@") {
		return
	}
	var err error
	r.key, _, _, _, err = ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2]))
	if err != nil {
		return
	}
	if hashed, ok := strings.CutPrefix(fields[0], "|1|"); ok {
		salt, hash, _ := strings.Cut(hashed, "|")
		r.salt, _ = base64.StdEncoding.DecodeString(salt) // if either is bad, it matches no name
		r.hash, _ = base64.StdEncoding.DecodeString(hash)
	} else {
		r.hosts = strings.Split(strings.ToLower(fields[0]), ",")
	}
	hasPlainNames := r.hosts != nil && !strings.ContainsAny(fields[0], "*?!")
	if !hasPlainNames || r.marker == "revoked" {
		f.patterns = append(f.patterns, r)
		return
	}
	for _, name := range r.hosts {
		f.byName[name] = append(f.byName[name], r)
	}
}

func (r record) matches(name string) bool {
	if r.marker == "revoked" {
		return true
	}
	if r.hosts != nil {
		return matchList(r.hosts, name)
	}
	mac := hmac.New(sha1.New, r.salt)
	mac.Write([]byte(name))
	return hmac.Equal(mac.Sum(nil), r.hash)
}

// trust records a key in the first of the files, unless they have gained one for
// the name since the caller looked. It returns what they then hold for the name.
func (k *knownHosts) trust(paths []string, name string, key ssh.PublicKey, hashed bool) ([]record, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	found, err := k.lookupLocked(paths, name)
	if err != nil || slices.ContainsFunc(found, func(r record) bool { return r.marker == "" }) {
		return found, err
	}
	line := name
	if hashed {
		line = knownhosts.HashHostname(name)
	}
	line += " " + string(ssh.MarshalAuthorizedKey(key))
	if err := k.append(paths[0], line); err != nil {
		return nil, fmt.Errorf("recording the host key: %w", err)
	}
	return k.lookupLocked(paths, name)
}

func (k *knownHosts) append(path, line string) error {
	if strings.HasPrefix(path, "~/") {
		return fmt.Errorf("there is no home directory for %s", path)
	}
	f, err := k.load(path)
	if err != nil {
		return err
	}
	text := line
	if f.unended {
		text = "\n" + line
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = out.WriteString(text)
	err = errors.Join(err, out.Close())
	if err != nil {
		return err
	}
	// If nobody else has written, there is no need to read it all again.
	if info, err := os.Stat(path); err == nil && f.info != nil && info.Size() == f.info.Size()+int64(len(text)) {
		f.add(path, []byte(line))
		f.info = info
	}
	return nil
}
