package shell

// syncFunc defines "flush PATH...", which puts files and directories on the disk
// and leaves the rest of the machine alone. Not every sync does that:
//
//   - Before coreutils 8.24 it ignores its operands. There dd syncs each path as
//     its standard output, which may be a directory if it is opened for reading.
//   - That of uutils ignores them without -d. Others do not get -d, since on older
//     kernels it may leave a rename out.
const syncFunc = `fsync() { for f; do dd conv=fsync status=none </dev/null 1<"$f" || return; done; }
case $(sync --version 2>&1) in
*'(GNU coreutils) 8.2'[0-3]*) flush() { fsync "$@"; } ;;
*uutils*|'sync 0.'*) flush() { sync -d "$@"; } ;;
*) flush() { sync "$@"; } ;;
esac
`

// noSyncFunc defines a flush that does nothing.
const noSyncFunc = "flush() { :; }\n"
