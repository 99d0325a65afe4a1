package shell

// Snapshot is the script that a member's timer runs. Its unit gives these variables:
//
//	DIR, STEM, KEEP          where snapshots go, how their names start, and how many stay
//	DB                       the member's database, which tells the size
//	TOOL                     etcdctl, or empty to use the one in the member's container
//	ENDPOINT, CA, CERT, KEY  how to call the member
//
// A snapshot gets its name once its hash is checked, and only then are older ones
// removed. The name ends in the cluster's ID and revision. A cluster that began anew has
// another ID or a lower revision, so it does not prune the snapshots of the one that was lost.
const Snapshot = `#!/bin/sh
# Written by Keelson, format 1.
PATH=$PATH:/usr/sbin:/sbin:/usr/bin:/bin LC_ALL=C ETCDCTL_API=3
export PATH LC_ALL ETCDCTL_API
umask 077
fail() { echo "$1" >&2; exit 1; }

# Only the member has its database open, so no other container's binary is run.
locate() {
	tool=$TOOL
	[ "$tool" ] && return
	for p in /proc/[0-9]*; do
		read -r name <"$p/comm" && [ "$name" = etcd ] || continue
		for f in "$p"/fd/*; do
			[ "$f" -ef "$DB" ] && exe=$(readlink "$p/exe") && tool=$p/root${exe%/*}/etcdctl && return
		done
	done 2>/dev/null
	false
}
ctl() { "$tool" --endpoints="$ENDPOINT" --cacert="$CA" --cert="$CERT" --key="$KEY" "$@"; }

# A member that is being restarted is no failure.
tries=0 status="its process was not found"
until locate && status=$(ctl --command-timeout=5s endpoint status -w fields 2>&1); do
	tries=$((tries + 1))
	[ $tries -lt 12 ] || fail "the member does not answer: $(echo "$status" | tail -n 1)"
	sleep 5
done
cluster=$(echo "$status" | sed -n 's/^"ClusterID" : //p')
[ "$cluster" ] && cluster=$(printf %x "$cluster") || fail "the member gave no cluster ID"
revision=$(echo "$status" | sed -n 's/^"Revision" : //p')
[ "$revision" ] || fail "the member gave no revision"

mkdir -p "$DIR" && cd "$DIR" || fail "cannot make $DIR"
part=.$STEM-unfinished
clean() { rm -f "$part" "$part.part"; }
trap clean EXIT
trap 'exit 1' HUP INT TERM
clean

# The member may share the disk, and must keep room for its WAL and to grow.
size=$(stat -c %s "$DB") || fail "cannot read $DB"
needed=$((size / 1024 + size / 10240 + 262144))
free=$(df -Pk . | { read -r _; read -r _ _ _ free _; echo "$free"; })
[ "$free" -ge $needed ] || fail "not enough disk space in $DIR: $((needed / 1024)) MiB is needed and $((free / 1024)) MiB is free"

said=$(ctl snapshot save "$part" 2>&1) || fail "etcdctl failed: $(echo "$said" | tail -n 1)"
size=$(stat -c %s "$part")
sum=$(head -c $((size - 32)) "$part" | sha256sum)
[ "${sum%% *}" = "$(tail -c 32 "$part" | od -An -v -tx1 | tr -d ' \n')" ] || fail "the snapshot does not match its hash"
new=$STEM-$(date -u +%Y%m%dT%H%M%SZ)-$cluster-r$revision.db
mv "$part" "$new" || exit
` + syncFunc + `flush "$new" . || exit

set --
for file in "$STEM"-[0-9]???????T??????Z-"$cluster"-r*.db; do
	at=${file##*-r}
	[ "${at%.db}" -le "$revision" ] 2>/dev/null && set -- "$@" "$file"
done
surplus=$(($# - KEEP))
for old; do
	[ $surplus -gt 0 ] || break
	[ "$old" = "$new" ] || { rm -f "$old"; surplus=$((surplus - 1)); }
done
echo "saved $DIR/$new"
`
