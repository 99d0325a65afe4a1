package code

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/transport"
)

// OptionOf returns the field that overrides a note or supplies what it misses, or "".
func OptionOf(c keelson.Code) string {
	switch c {
	case HostKeyUnknown:
		return option.TrustOnFirstUse
	case SudoPasswordMissing:
		return option.SudoPassword
	case PermissionDenied:
		return option.Sudo
	case NoForwarding:
		return option.DirectDial
	case CAKeyEncrypted:
		return option.Passphrase
	case CAKeyNotFound:
		return "certs.AdoptOptions.Key"
	case KeyTypeMisfit:
		return "certs.Spec.KeyType"
	case StrayKeys:
		return "certs.AdoptOptions.RemoveStrayKeys"
	case ClientAccessGiven:
		return "certs.Layout.ClientRoles"
	case CertRevoked:
		return "certs.Spec.Rekey"
	case SignatureNeeded:
		return "controlplane.Spec.Signers"
	case WrongLayout:
		return "certs.Spec.Layout"
	case NodeLayoutMismatch:
		return "node.Spec.Layout"
	case NodeNameConflict:
		return "node.Spec.Names"
	case CSRForeignSANs:
		return "node.Spec.SANs"
	case UserDenied:
		return "etcd.Spec.User"
	case ChecksumMissing:
		return option.Checksums
	case ImageUnusable:
		return option.Image
	case NoBackupDir:
		return "etcd.Spec.BackupDir"
	case WrongBinary, VersionMissing:
		return "etcd.Spec.Version"
	case NeighbourUnhealthy, UnitNotFound, SnapshotOfNeighbour:
		return "etcd.Spec.Unit"
	case RestoredClusterStarted, RestoredRecently:
		return "etcd.RestoreOptions.Again"
	case OldMemberNotStopped:
		return "etcd.RestoreOptions.Gone"
	case BackupNotFound, BackupAmbiguous, BackupDamaged:
		return "etcd.RestoreOptions.Backup"
	case BackupEncrypted:
		return "etcd.RestoreOptions.Identities"
	case SnapshotUnhashed:
		return "etcd.RestoreOptions.AllowCopiedDatabase"
	case APIServerStale:
		return "etcd.Spec.UpdateAPIServers"
	case NoLastSnapshot:
		return "etcd.UninstallOptions.NoSnapshot"
	case ReplacedRecently:
		return "etcd.ReplaceOptions.Again"
	case SnapshotExists:
		return "etcd.SnapshotOptions.Overwrite"
	case DowngradeNotAllowed:
		return "etcd.Spec.Downgrade"
	case MultiHopNeeded:
		return "etcd.Spec.MultiHop"
	case VersionPreRelease:
		return "etcd.Spec.AllowPreRelease"
	case VersionLosesData:
		return "etcd.Spec.AllowDataLoss"
	case RotatedRecently:
		return "etcd.RotateOptions.Again"
	case ClientsMustRestart:
		return "etcd.RotateOptions.RestartClients"
	case RestartHookMissing:
		return "etcd.RotateOptions.RestartMember"
	}
	return ""
}

// OfHostError returns the code for an error from inspecting a host.
func OfHostError(err error) keelson.Code {
	suggested := option.Of(err)
	switch {
	case slices.Contains(suggested, option.TrustOnFirstUse):
		return HostKeyUnknown
	case slices.Contains(suggested, option.SudoPassword):
		return SudoPasswordMissing
	case errors.Is(err, transport.ErrUnreachable):
		return HostUnreachable
	case errors.Is(err, fs.ErrPermission):
		return PermissionDenied
	}
	return HostUnreadable
}
