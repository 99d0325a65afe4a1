package main

import (
	"strings"

	"github.com/spf13/cobra"
)

// A remedy is words with which the library points at an option, and the flag
// for that option. The library cannot know what its callers call them.
type remedy struct{ words, flag string }

func remedies() []remedy {
	return []remedy{
		{"allow evicting local data", "evict-local-data"},
		{"allow evicting unmanaged pods", "evict-unmanaged"},
		{"allow pre-releases", "allow-pre-release"},
		{"ask for a downgrade by name", "downgrade"},
		{"ask for it again by name", "again"},
		{"ask for it to be overwritten", "overwrite"},
		{"compact the history", "compact"},
		{"dial directly", "direct-dial"},
		{"a command that restarts it", "restart-command"},
		{"a command that restarts them", "restart-command"},
		{"a command that restarts the member", "restart-member-command"},
		{"give a folder of archives", "artifacts"},
		{"give a kubeconfig", "kubeconfig"},
		{"give the checksum", "checksum"},
		{"give the key as a file", "ca-key"},
		{"give the passphrase that opens it", "ca-passphrase-file"},
		{"has the role root", "etcd-user"},
		{"name it as gone", "gone"},
		{"narrow the client roles", "client-roles"},
		{"needs a version", "version"},
		{"one multi-hop run", "multi-hop"},
		{"or trust on first use", "trust-on-first-use"},
		{"set Again", "again"},
		{"set AllAtOnce", "all-at-once"},
		{"sudo wants a password, and none was given", "ask-sudo-password"},
		{"the option to remove stray keys", "remove-stray-keys"},
		{"the option to rotate again", "again"},
		{"use sudo", "sudo"},
	}
}

// flagNamer returns what adds a command's flags to the remedies in a text.
func flagNamer(cmd *cobra.Command) *strings.Replacer {
	var pairs []string
	for _, r := range remedies() {
		if cmd.Flags().Lookup(r.flag) != nil {
			pairs = append(pairs, r.words, r.words+" (--"+r.flag+")")
		}
	}
	return strings.NewReplacer(pairs...)
}
