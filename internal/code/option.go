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
	case NoBackupDir:
		return "etcd.Spec.BackupDir"
	case WrongBinary:
		return "etcd.Spec.Version"
	case NeighbourUnhealthy:
		return "etcd.Spec.Unit"
	case RestoredClusterStarted:
		return "etcd.RestoreOptions.Again"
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
