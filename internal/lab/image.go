//go:build lab

package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// imageDir is where a host that runs pods sees the lab's image archives.
const imageDir = "/opt/images"

// An Image is a container image made of this machine's binaries.
type Image struct {
	// Name is the one under which a host knows it. No registry is ever asked for it.
	Name string
	// binaries maps paths in the image to this machine's, and scripts to their text.
	binaries, scripts map[string]string
	entrypoint        []string
}

// EtcdImage returns an image of etcd with the name and the contents that kubeadm expects.
func EtcdImage(t testing.TB, version string) Image {
	t.Helper()
	image := Image{Name: "registry.invalid/etcd:" + version + "-0", binaries: map[string]string{}}
	for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
		image.binaries["/usr/local/bin/"+name] = EtcdProgram(t, version, name)
	}
	return image
}

// CrashingEtcdImage is [EtcdImage] with an etcd that tells its version, and otherwise exits with 1.
func CrashingEtcdImage(t testing.TB, version string) Image {
	t.Helper()
	image := EtcdImage(t, version)
	delete(image.binaries, "/usr/local/bin/etcd")
	image.binaries["/bin/sh"] = Need(t, "dash")
	image.scripts = map[string]string{"/usr/local/bin/etcd": fmt.Sprintf(`#!/bin/sh
[ "$1" != --version ] || { echo "etcd Version: %s"; exit; }
echo "this build is broken" >&2
exit 1
`, version)}
	return image
}

func pauseImage(t testing.TB) Image {
	t.Helper()
	return Image{Name: "registry.invalid/pause:3.10.1", binaries: map[string]string{"/sleep": Need(t, "sleep")}, entrypoint: []string{"/sleep", "infinity"}}
}

func componentImage(t testing.TB, name string) Image {
	t.Helper()
	binary := filepath.Join(kubeDir(t, Kube134), "bin", name)
	return Image{Name: "registry.invalid/" + name + ":v" + Kube134, binaries: map[string]string{"/usr/local/bin/" + name: binary}}
}

// Import loads images into the host's containerd, in the place of any of the same name.
func (h *Host) Import(t testing.TB, images ...Image) {
	t.Helper()
	check(t, h.importImages(images))
}

func (h *Host) importImages(images []Image) error {
	for _, image := range images {
		name, err := image.archive()
		if err != nil {
			return err
		}
		_, err = output(h.Command("ctr", "--namespace=k8s.io", "images", "import", imageDir+"/"+name))
		if err != nil {
			return err
		}
	}
	return nil
}

// archive makes the image's docker archive unless the cache has it, and returns its file name.
func (i Image) archive() (string, error) {
	dir, err := cacheDir("images")
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("%.8x.tar", sha256.Sum256(fmt.Append(nil, i)))
	if exists(filepath.Join(dir, name)) {
		return name, nil
	}
	layer, err := i.layer()
	if err != nil {
		return "", err
	}
	entrypoint, _ := json.Marshal(i.entrypoint) // strings always can be
	data, err := pack(map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, i.Name),
		"config.json": fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=%s"], "Entrypoint": %s},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, hostPath, entrypoint, sha256.Sum256(layer)),
	})
	if err != nil {
		return "", err
	}
	// Other tests may be making the same archive.
	staged, err := os.CreateTemp(dir, "staged-")
	if err != nil {
		return "", err
	}
	_, err = staged.Write(data)
	err = errors.Join(err, staged.Close())
	if err != nil {
		return "", err
	}
	return name, os.Rename(staged.Name(), filepath.Join(dir, name))
}

var sharedLibrary = regexp.MustCompile(`(/\S+) \(0x`)

// layer packs the image's files, with the libraries that its binaries load.
func (i Image) layer() ([]byte, error) {
	sources := maps.Clone(i.binaries)
	for _, binary := range i.binaries {
		listing, _ := exec.Command("ldd", binary).Output() // It fails for a static binary.
		for _, match := range sharedLibrary.FindAllStringSubmatch(string(listing), -1) {
			sources[match[1]] = match[1]
		}
	}
	// A position-independent Go binary needs the loader, though ldd calls it static.
	loaders, _ := filepath.Glob("/lib*/ld-linux-*.so.?")
	for _, loader := range loaders {
		sources[loader] = loader
	}
	files := map[string][]byte{}
	for name, source := range sources {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		files[name] = data
	}
	for name, text := range i.scripts {
		files[name] = []byte(text)
	}
	return pack(files)
}

// pack returns a tar archive of executable files.
func pack(files map[string][]byte) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err := w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(files[name]))})
		if err != nil {
			return nil, err
		}
		_, err = w.Write(files[name])
		if err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
