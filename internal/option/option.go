// Package option ties an error to the option that would have avoided it, so that
// a program can point at its own flag for that without reading the error's text.
package option

import "slices"

// The options that errors suggest, as Go names them.
const (
	TrustOnFirstUse = "ssh.Config.TrustOnFirstUse"
	DirectDial      = "ssh.Config.DirectDial"
	Sudo            = "inventory.Connection.Sudo"
	SudoPassword    = "inventory.Connection.SudoPassword"
	Passphrase      = "certs.Spec.Passphrase"
	CFSSLAuthKey    = "cfssl.Server.AuthKey"
	ArtifactsDir    = "etcd.Artifacts.Dir"
	Checksums       = "etcd.Artifacts.Checksums"
	Image           = "etcd.Spec.Image"
	Cluster         = "node.Spec.Cluster"
	EvictUnmanaged  = "node.DrainOptions.EvictUnmanaged"
	EvictLocalData  = "node.DrainOptions.EvictLocalData"
)

// Suggest returns an error that reads as err, wraps it, and suggests an option.
func Suggest(name string, err error) error { return suggestion{err, name} }

type suggestion struct {
	error
	name string
}

func (s suggestion) Unwrap() error { return s.error }

// Of returns the options that err and all that it wraps suggest, each once.
func Of(err error) []string {
	var names []string
	var wrapped []error
	switch e := err.(type) { //nolint:errorlint // This is the walk that errors.As would stop at the first match.
	case suggestion:
		names, wrapped = []string{e.name}, []error{e.error}
	case interface{ Unwrap() error }:
		wrapped = []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		wrapped = e.Unwrap()
	}
	for _, e := range wrapped {
		names = append(names, Of(e)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
