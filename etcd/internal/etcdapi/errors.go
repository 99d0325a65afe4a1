package etcdapi

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Errors for [errors.Is].
var (
	// ErrNoLeader says that a member answers, and has no leader.
	ErrNoLeader = errors.New("it knows no leader")
	// ErrCompacted says that a revision is no longer in the history.
	ErrCompacted = rpctypes.ErrGRPCCompacted
	// ErrUnhealthy refuses a change of membership until the members have been connected for 5 seconds.
	ErrUnhealthy = rpctypes.ErrGRPCUnhealthy
	// ErrLearnerNotReady refuses to promote a learner that has not caught up.
	ErrLearnerNotReady = rpctypes.ErrGRPCLearnerNotReady
)

// IsDenied reports whether etcd's authentication turned the client's user away.
func IsDenied(err error) bool {
	return isAny(err, rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCUserNotFound, rpctypes.ErrGRPCUserEmpty)
}

// IsFinalMemberError reports whether a change of membership would be refused again.
func IsFinalMemberError(err error) bool {
	return IsDenied(err) || status.Code(err) == codes.InvalidArgument || errors.Is(err, rpctypes.ErrGRPCTooManyLearners)
}

// IsFinalDowngradeError reports whether a downgrade request would be refused again.
func IsFinalDowngradeError(err error) bool {
	return IsDenied(err) || isAny(err, rpctypes.ErrGRPCInvalidDowngradeTargetVersion, rpctypes.ErrGRPCWrongDowngradeVersionFormat)
}

// IsUnreachable reports whether no connection to the member could be opened.
func IsUnreachable(err error) bool {
	_, ok := errors.AsType[dialError](err)
	return ok
}

// IsUntrusted reports whether the member's certificate failed verification.
func IsUntrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// IsUnauthenticated reports whether a certificate is missing, or either side rejected the other's.
func IsUnauthenticated(err error) bool {
	_, rejected := errors.AsType[credentialError](err)
	op, ok := errors.AsType[*net.OpError](err)
	alerted := ok && op.Op == "remote error" // how package tls reports the other side's alert
	return IsUntrusted(err) || rejected || alerted
}

type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// A credentialError says that the control node has no certificate to call with,
// or that a member hung up on seeing it.
type credentialError struct{ error }

func (e credentialError) Unwrap() error { return e.error }

// An rpcError is a gRPC status that prints as its message alone.
type rpcError struct{ status *status.Status }

func (e rpcError) Error() string { return e.status.Message() }

// GRPCStatus lets package status see through the error.
func (e rpcError) GRPCStatus() *status.Status { return e.status }

// Is matches the ErrGRPC values of etcd's package rpctypes.
func (e rpcError) Is(target error) bool {
	s, ok := status.FromError(target)
	return ok && s.Message() == e.status.Message()
}

// plain turns a gRPC status into an rpcError, and returns other errors as they are.
func plain(err error) error {
	if s, ok := status.FromError(err); ok {
		return rpcError{s}
	}
	return err
}

// refusal reports whether an error is etcd's own answer, as opposed to a broken
// connection.
func refusal(err error) bool {
	e, ok := errors.AsType[rpcError](err)
	return ok && strings.HasPrefix(e.Error(), "etcdserver: ")
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
