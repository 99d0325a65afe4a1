package shell

// wholeDir returns the directory if the script only makes one private directory and
// fills it, as a host's first certificates do. Where that directory turns out to be
// missing, it can be staged whole and renamed, which saves two processes.
func (w *Write) wholeDir() (dir string, ok bool) {
	for dir = range w.stages {
		ok = w.made[dir] == Attrs{Mode: 0o700}
	}
	return dir, ok && len(w.stages) == 1 && len(w.made) == 1 && len(w.replaced) == 0
}

// stageWhole makes the staging directory s0 for the directory d, whose nearest existing
// parent is b. If d is missing, t stands in for top, the first missing directory on
// the way to it, and s0 for d itself.
//
// The function whole renames t to top. It fails if the files have to be moved one
// by one after all. If another run makes top at that very moment, mv puts t
// inside it, and the files are taken from there.
const stageWhole = `t=$s0 top= rest=
if [ "$b" != "$d" ]; then top=${d#"$b"/}; top=$b/${top%%/*}; rest=${d#"$top"}; s0=$t$rest; fi
clean() { rm -rf "$t"; }
mkdir -p -m 700 "$s0" || exit
whole() {
[ "$top" ] && ! there "$top" || return
mv "$t" "$top" || exit
t=$top/${t##*/}; s0=$t$rest
! there "$t" && clean() { :; }
}
`
