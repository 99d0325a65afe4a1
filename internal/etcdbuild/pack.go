package etcdbuild

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const sumsFile = "SHA256SUMS"

// Pack writes the files in bin to dir as the release archive of a version, and
// adds the archive to the SHA256SUMS there.
func Pack(dir, version, bin string) error {
	name := ArchiveName(version)
	f, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	sum := sha256.New()
	err = writeArchive(io.MultiWriter(f, sum), strings.TrimSuffix(name, ".tar.gz"), bin)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	// The line goes last: an archive that is not listed counts as not built.
	sums, err := os.OpenFile(filepath.Join(dir, sumsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(sums, "%x  %s\n", sum.Sum(nil), name)
	return errors.Join(err, sums.Close())
}

// listed reports whether dir holds the archive and SHA256SUMS names it.
func listed(dir, name string) bool {
	if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
		return false
	}
	sums, err := os.ReadFile(filepath.Join(dir, sumsFile))
	return err == nil && strings.Contains(string(sums), "  "+name+"\n")
}

func writeArchive(w io.Writer, top, bin string) error {
	entries, err := os.ReadDir(bin)
	if err != nil {
		return err
	}
	zw, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	tw := tar.NewWriter(zw)
	if err := tw.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: top + "/", Mode: 0o755}); err != nil {
		return err
	}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(bin, e.Name()))
		if err != nil {
			return err
		}
		if err := tw.WriteHeader(&tar.Header{Name: top + "/" + e.Name(), Mode: 0o755, Size: int64(len(data))}); err != nil {
			return err
		}
		if _, err := tw.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(tw.Close(), zw.Close())
}
