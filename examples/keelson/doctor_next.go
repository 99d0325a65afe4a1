package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/keelson/keelson/node/doctor"
)

// jobCommands gives the command for each job that a doctor's report names.
func jobCommands() map[doctor.Job]string {
	return map[doctor.Job]string{
		doctor.JobRecover:     "recover",
		doctor.JobRenew:       "controlplane renew",
		doctor.JobRenewCA:     "controlplane renew-ca",
		doctor.JobAdopt:       "certs adopt",
		doctor.JobSync:        "certs sync",
		doctor.JobRotateCA:    "certs rotate-ca",
		doctor.JobDefrag:      "etcd defrag",
		doctor.JobSchedule:    "etcd schedule",
		doctor.JobEtcdStatus:  "etcd status",
		doctor.JobRebootstrap: "node rebootstrap",
		doctor.JobApprove:     "node approve",
	}
}

// commandFor returns the command line of a report's next job, or nil. It repeats the
// flags of this run that the command takes, so that it reaches the same cluster.
func (a *app) commandFor(r *doctor.Report) []string {
	name := strings.Fields(jobCommands()[r.Next])
	if len(name) == 0 {
		return nil
	}
	line := slices.Concat([]string{"keelson"}, name)
	next, _, _ := new(app).root().Find(name) // a test holds the table to the commands
	given := pflag.NewFlagSet("", pflag.ContinueOnError)
	given.AddFlagSet(a.running.Flags())
	_ = given.ParseAll(a.args, func(f *pflag.Flag, value string) error { // they have been parsed once
		if next.Flag(f.Name) != nil && !slices.Contains([]string{"json", "plan", "yes"}, f.Name) {
			line = append(line, spell(f, value)...)
		}
		return nil
	})
	// What has under three days left of a short life is not due unless the command is told so.
	if slices.ContainsFunc(r.Problems, func(f doctor.Finding) bool { return f.Job == r.Next && f.Code == "cert-short-lived" }) {
		line = append(line, map[doctor.Job][]string{
			doctor.JobRenew:       {"--all", "--validity", "365d"},
			doctor.JobSync:        {"--renew"},
			doctor.JobRebootstrap: {"--expiry-window", "3d"},
		}[r.Next]...)
	}
	return line
}

func spell(f *pflag.Flag, value string) []string {
	name := "--" + f.Name
	switch {
	case f.NoOptDefVal != "" && value != f.NoOptDefVal:
		return []string{name + "=" + value}
	case f.NoOptDefVal != "":
		return []string{name}
	case f.Shorthand != "":
		return []string{"-" + f.Shorthand, value}
	}
	return []string{name, value}
}

// shellLines returns a command as a shell reads it, in 80 columns unless a flag with its value is longer.
func shellLines(words []string) string {
	const room = 80 - len(` \`)
	plain := regexp.MustCompile(`^[\w@%+=:,./-]+$`)
	var phrases []string
	for i, word := range words {
		if !plain.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		isValue := i > 0 && strings.HasPrefix(words[i-1], "-") && !strings.HasPrefix(word, "-")
		if isValue {
			phrases[len(phrases)-1] += " " + word
		} else {
			phrases = append(phrases, word)
		}
	}
	text, line := "", " "
	for _, phrase := range phrases {
		if len(line)+1+len(phrase) > room {
			text, line = text+line+" \\\n", "   "
		}
		line += " " + phrase
	}
	return text + line + "\n"
}
