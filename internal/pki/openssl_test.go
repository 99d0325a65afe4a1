//go:build lab

package pki

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestKeysAsOpenSSLWritesThem(t *testing.T) {
	dir := t.TempDir()
	ours := makeCA()
	check(t, os.WriteFile(filepath.Join(dir, "ours"), must(EncodeKey(ours.Key, "sesame")), 0o600))
	script := exec.Command("sh", "-ec", `
		p="-passout pass:sesame"
		openssl genrsa -traditional -out rsa.key 2048
		openssl ecparam -genkey -name secp384r1 -out ec.key
		openssl genpkey -algorithm ed25519 -out ed.key
		for k in rsa ec ed; do
			openssl req -x509 -new -key $k.key -subj /CN=ca -text -out $k.crt
			openssl pkey -in $k.key -text -out $k-pkcs8.key
			openssl pkcs8 -topk8 -in $k.key $p -out $k-pbkdf2.key
			openssl pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1 -in $k.key $p -out $k-des3.key
			openssl pkcs8 -topk8 -scrypt -in $k.key $p -out $k-scrypt.key
		done
		openssl rsa -traditional -aes256 -in rsa.key $p -out rsa-legacy.key
		openssl ec -des3 -in ec.key $p -out ec-legacy.key
		openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in ec.key $p -out pkcs12
		openssl pkey -in ours -passin pass:sesame -out opened`)
	script.Dir = dir
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	read := func(name string) []byte { return must(os.ReadFile(filepath.Join(dir, name))) }
	tried := 0
	for _, kind := range []string{"rsa", "ec", "ed"} {
		for _, path := range must(filepath.Glob(filepath.Join(dir, kind+"*.key"))) {
			if _, err := ParseCA(read(kind+".crt"), read(filepath.Base(path)), "sesame"); err != nil {
				t.Errorf("%s: %v", filepath.Base(path), err)
			}
			tried++
		}
	}
	if tried != 17 || !Matches(ours.Cert(), must(ParseKey(read("opened"), ""))) {
		t.Errorf("tried %d keys, or openssl opened ours as another", tried)
	}
	_, err := ParseKey(read("pkcs12"), "sesame")
	wantError(t, err, "convert it with")
}
