package etcd

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A backupJob is a timer or a cron job that runs etcdctl or etcdutl.
type backupJob struct {
	// name is the timer's, or the path of the cron file.
	name string
	// timer is the path of the timer's file, or empty for a cron job.
	timer string
	// sources are its own file, then the scripts and environment files that this leads to.
	sources []jobSource
}

// A jobSource is a file without its comments.
type jobSource struct{ path, text string }

var (
	comment = regexp.MustCompile(`(?m)^\s*#.*$`)

	namesTool      = regexp.MustCompile(`(?i)etcd[cu]tl`)
	droppedCommand = regexp.MustCompile(`(?i)etcdctl[\w"'}]*(?:[ \t]+["']?[-$/][^\s;|&]*)*[ \t]+(backup|snapshot[ \t]+(?:status|restore))\b|etcdutl[\w"'}]*[ \t]+(backup)\b`)
)

// findBackupJobs returns the scheduled jobs on a host that run etcd's tools.
func findBackupJobs(s *hostread.Inquiry) []backupJob {
	var jobs []backupJob
	add := func(name, timer, file, text string) {
		sources := sourcesOf(s, file, text)
		if slices.ContainsFunc(sources, func(src jobSource) bool { return namesTool.MatchString(src.text) }) {
			jobs = append(jobs, backupJob{name, timer, sources})
		}
	}
	for _, timer := range driver.Timers(s) {
		add(timer.Name, timer.Path, timer.File, s.Text(timer.File))
	}
	add("/etc/crontab", "", "/etc/crontab", s.Text("/etc/crontab"))
	for _, dir := range []string{"/etc/cron.d", "/var/spool/cron", "/var/spool/cron/crontabs", "/etc/cron.hourly", "/etc/cron.daily", "/etc/cron.weekly"} {
		for _, e := range s.About(transport.ListContents, dir).Entries {
			add(e.Path, "", e.Path, string(e.Data))
		}
	}
	return jobs
}

// sourcesOf follows a job's file to the scripts and environment files that it names.
// A script that says nothing of etcd is followed no further.
func sourcesOf(s *hostread.Inquiry, file, text string) []jobSource {
	const maxDepth = 2
	var sources []jobSource
	var follow func(file, text string, depth int)
	follow = func(file, text string, depth int) {
		unrelated := strings.HasPrefix(text, "#!") && !strings.Contains(strings.ToLower(text), "etcd")
		text = strings.ReplaceAll(comment.ReplaceAllString(text, ""), "\\\n", " ")
		sources = append(sources, jobSource{file, text})
		if depth == maxDepth || unrelated {
			return
		}
		for _, name := range driver.PathsIn(text) {
			info := s.About(transport.Stat, name)
			script := info.Mode&0o111 != 0 || slices.Contains([]string{".sh", ".env", ".conf"}, path.Ext(name))
			if !script || !info.Mode.IsRegular() || info.Size > transport.MaxEntryContent {
				continue
			}
			content := s.Text(name)
			binary := strings.ContainsRune(content, 0)
			if !binary {
				follow(name, content, depth+1)
			}
		}
	}
	follow(file, text, 0)
	return sources
}

// hostBackupJobs are the jobs of one host, or why they could not be read.
type hostBackupJobs struct {
	host string
	jobs []backupJob
	err  error
}

// warnOfBackupJobs names the jobs that stop working when a host's tools become 3.6 or later.
func warnOfBackupJobs(b *planBuilder, hosts []hostBackupJobs) {
	for _, h := range hosts {
		if h.err != nil {
			b.Block(code.OfHostError(h.err), h.host, h.err.Error(), "")
		}
		for _, j := range h.jobs {
			j.warnOfDroppedCommands(b, h.host)
		}
	}
}

func (j backupJob) warnOfDroppedCommands(b *planBuilder, host string) {
	for _, src := range j.sources {
		for _, match := range droppedCommand.FindAllStringSubmatch(src.text, -1) {
			command := strings.Join(strings.Fields(match[1]+match[2]), " ")
			remedy := fmt.Sprintf("in %s, run it with etcdutl", src.path)
			if strings.EqualFold(command, "backup") {
				remedy = fmt.Sprintf(`delete that command from %s, and rely on "etcdctl snapshot save"`, src.path)
			}
			b.Warn(code.BackupJobCommand, host, fmt.Sprintf("%s runs the subcommand %q, which etcd 3.6 no longer has, so its backups would fail", j.name, command), remedy)
		}
	}
}

// A jobCertificate is a file of the old CA that a backup job reads.
type jobCertificate struct{ job, path string }

// oldCertificatesOfJobs returns the files that backup jobs read and the rotation
// would leave with the old CA. Jobs that read the layout's files follow by themselves.
func (r *rotation) oldCertificatesOfJobs(s *hostread.Inquiry, h *certs.Host) []jobCertificate {
	var managed []string
	for _, f := range h.CAs {
		managed = append(managed, f.Path)
	}
	for _, p := range h.Pairs {
		managed = append(managed, p.Cert.Path)
	}
	for _, store := range trustStores() {
		managed = append(managed, store.anchor)
	}
	var stale []jobCertificate
	for _, j := range findBackupJobs(s) {
		for _, src := range j.sources {
			for _, name := range filter(driver.PathsIn(src.text), mayHoldCertificate) {
				info := s.About(transport.Contents, name)
				held, _ := pki.ParseCerts(info.Data)
				knowsNext := r.next != nil && r.next.In(held)
				old := !knowsNext && (r.old.In(held) || pki.Path(held, r.old.Chain) != nil)
				if old && !slices.Contains(managed, name) && !slices.Contains(managed, info.RealPath) {
					stale = append(stale, jobCertificate{j.name, name})
				}
			}
		}
	}
	return stale
}

func mayHoldCertificate(name string) bool {
	return slices.Contains([]string{".pem", ".crt", ".cert", ".cer"}, path.Ext(name)) && !strings.HasSuffix(name, "key.pem")
}

// judgeJobCertificates refuses to retire a CA on which a backup job depends, unless
// that can no longer be helped.
func (r *rotationView) judgeJobCertificates(b *planBuilder, host string, stale []jobCertificate) {
	retiring := r.pkiDir.Rotating() && r.pkiDir.Rotation.Phase == pki.Retire
	add := b.Block
	if r.outage || retiring || r.stopsAfter(pki.Swap) {
		add = b.Warn
	}
	for _, f := range stale {
		add(code.BackupJobCertificate, host, fmt.Sprintf("%s reads %s, which would stay with the old CA, so its backups would fail", f.job, f.path),
			"point the job at this host's own files in the layout, or stop after the swap and replace that file")
	}
}
