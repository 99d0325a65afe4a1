package shell

const unpackScript = `PATH=$PATH:/usr/sbin:/sbin:/usr/bin:/bin
` + syncFunc + `cd "$1" && archive=$2 && shift 2 && rm -rf unpacked && mkdir unpacked || exit
tar -xozf "$archive" -C unpacked -- "$@" || exit
for entry; do mv -f "unpacked/$entry" . || exit; shift; set -- "$@" "${entry##*/}"; done
rm -rf unpacked "$archive" && chmod 755 "$@" && flush "$@" . && sha256sum "$@"`

// Unpack returns the command that takes some entries out of an archive in dir, leaves
// them there as programs in its place, and prints their hashes as sha256sum does.
func Unpack(dir, archive string, entries []string) []string {
	return append([]string{"sh", "-c", unpackScript, "sh", Operand(dir), archive}, entries...)
}
