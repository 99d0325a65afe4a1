//go:build lab

package lab

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// localDir, in a host's root folder, is mounted as its /usr/local.
const localDir = ".usr-local"

// makeRoot fills the host's root folder with the least that boots.
func (h *Host) makeRoot() error {
	for _, dir := range []string{
		"etc/sudoers.d", "etc/systemd/system/multi-user.target.wants", "opt", "usr", "var/lib", "var/log", "var/tmp",
		localDir + "/bin", localDir + "/sbin",
	} {
		if err := os.MkdirAll(h.Path(dir), 0o755); err != nil {
			return err
		}
	}
	cp := []string{"-a", "-t", h.Path("etc")}
	for _, name := range []string{"alternatives", "ld.so.cache", "login.defs", "pam.d", "security"} {
		cp = append(cp, "/etc/"+name)
	}
	if _, err := output(exec.Command("cp", cp...)); err != nil {
		return err
	}
	for name, target := range h.links() {
		if err := os.Symlink(target, h.Path(name)); err != nil {
			return err
		}
	}
	for name, text := range h.files() {
		if err := h.write(name, text); err != nil {
			return err
		}
	}
	for _, secret := range []string{"/etc/ssh/ssh_host_ed25519_key", "/etc/shadow"} {
		if err := os.Chmod(h.Path(secret), 0o600); err != nil {
			return err
		}
	}
	if err := os.Chmod(h.Path("/var/tmp"), 0o777|os.ModeSticky); err != nil {
		return err
	}
	return os.Chown(h.Path("/home/admin"), 1000, 1000)
}

func (h *Host) links() map[string]string {
	links := map[string]string{
		"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib", "lib64": "usr/lib64",
		"etc/os-release": "../usr/lib/os-release",
		// The host never sees this one. It lets a test find /usr/local under Root.
		"usr/local": "../" + localDir,
	}
	// These would touch the machine's kernel, wait for a person, or only cost time.
	for _, unit := range []string{
		"console-getty.service", "getty.target", "ldconfig.service", "nftables.service",
		"systemd-binfmt.service", "systemd-firstboot.service", "systemd-journal-catalog-update.service",
		"systemd-logind.service", "systemd-modules-load.service", "systemd-sysctl.service",
		"systemd-sysusers.service", "systemd-update-utmp.service", "systemd-update-utmp-runlevel.service",
		"systemd-tmpfiles-clean.timer",
	} {
		links["etc/systemd/system/"+unit] = "/dev/null"
	}
	for unit := range h.units() {
		links["etc/systemd/system/multi-user.target.wants/"+unit] = "../" + unit
	}
	return links
}

func (h *Host) units() map[string]string {
	units := map[string]string{"sshd.service": `[Unit]
After=systemd-user-sessions.service
[Service]
Type=notify
ExecStart=/usr/sbin/sshd -D
ExecReload=/bin/kill -HUP $MAINPID
RuntimeDirectory=sshd
`}
	maps.Copy(units, h.spec.Units)
	return units
}

func (h *Host) files() map[string]string {
	id := make([]byte, 16)
	_, _ = rand.Read(id) // never fails
	osRelease, _ := os.ReadFile("/etc/os-release")
	files := map[string]string{
		"/etc/machine-id":    fmt.Sprintf("%x\n", id),
		"/etc/hostname":      h.Name + "\n",
		"/etc/hosts":         fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", h.Address, h.Name),
		"/etc/resolv.conf":   "",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
		"/etc/passwd": `root:x:0:0::/root:/bin/bash
messagebus:x:100:100::/nonexistent:/usr/sbin/nologin
sshd:x:101:65534::/run/sshd:/usr/sbin/nologin
admin:x:1000:1000::/home/admin:/bin/bash
nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin
`,
		"/etc/group": "root:x:0:\nadm:x:4:\ntty:x:5:\nshadow:x:42:\nutmp:x:43:\nmessagebus:x:100:\n" +
			"systemd-journal:x:999:\nadmin:x:1000:\nnogroup:x:65534:\n",
		"/etc/shadow": "root:*:19000::::::\nadmin:*:19000::::::\nnobody:*:19000::::::\n",
		"/etc/sudoers": `Defaults env_reset, use_pty
Defaults secure_path="` + hostPath + `"
root ALL=(ALL:ALL) ALL
admin ALL=(ALL:ALL) NOPASSWD: ALL
@includedir /etc/sudoers.d
`,
		"/etc/ssh/ssh_host_ed25519_key": string(h.privateKey),
		"/etc/ssh/authorized_keys":      string(h.lab.publicKey),
		// sshd keeps the first value that it reads.
		"/etc/ssh/sshd_config": strings.Join(h.spec.SSHD, "\n") + `
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /etc/ssh/authorized_keys .ssh/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
`,
		"/root/.hushlogin":       "",
		"/home/admin/.hushlogin": "",
		"/usr/lib/os-release":    string(osRelease), // systemd-nspawn looks before it mounts /usr
	}
	for name, text := range h.units() {
		files["/etc/systemd/system/"+name] = text
	}
	maps.Copy(files, h.spec.Files)
	return files
}

func (h *Host) write(name, text string) error {
	mode := os.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	if err := os.MkdirAll(filepath.Dir(h.Path(name)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(h.Path(name), []byte(text), mode)
}
