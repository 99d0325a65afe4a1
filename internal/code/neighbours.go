package code

import "github.com/keelson/keelson"

// Codes about what else on a host uses etcd's binary, certificates or CA.
const (
	// NeighbourFound means that another etcd is on the host, which the job leaves as it is.
	NeighbourFound keelson.Code = "neighbour-found"
	// NeighbourCarried means that another etcd shares a file that the job changes, so its members are restarted too.
	NeighbourCarried keelson.Code = "neighbour-carried"
	// NeighbourNotCarried means that another etcd shares a file that the job would change, and cannot be taken along.
	NeighbourNotCarried keelson.Code = "neighbour-not-carried"
	// NeighbourClash means that another etcd on the host has the same data directory or environment file.
	NeighbourClash keelson.Code = "neighbour-clash"
	// NeighbourUnhealthy means that another cluster on the same hosts and under the same CA has a problem.
	NeighbourUnhealthy keelson.Code = "neighbour-unhealthy"
	// BackupJobCommand means that a timer or cron job runs a subcommand that the target version of etcd lacks.
	BackupJobCommand keelson.Code = "backup-job-command"
	// BackupJobCertificate means that a timer or cron job calls etcd with a file that would stay with the old CA.
	BackupJobCertificate keelson.Code = "backup-job-certificate"
	// TrustAnchorStays means that the operating system goes on trusting the old CA.
	TrustAnchorStays keelson.Code = "trust-anchor-stays"
	// InstallerVersion means that the installer that built the cluster must be told of the new version before it runs again.
	InstallerVersion keelson.Code = "installer-version"
	// InstallerCA means that the installer that built the cluster must be given the new CA before it runs again.
	InstallerCA keelson.Code = "installer-ca"
	// PKIDirectoryMissing means that the PKI directory does not exist, so its path may be mistyped.
	PKIDirectoryMissing keelson.Code = "pki-directory-missing"
)
