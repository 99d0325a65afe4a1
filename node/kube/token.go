package kube

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
)

const (
	// tokenLabel is on each bootstrap token that Keelson made. Its value is a
	// digest of the host's name, since not every name is a valid label.
	tokenLabel = "keelson/token-v1"
	// tokenHost is the annotation that holds the name itself.
	tokenHost = "keelson/host"
	// tokenGroup is the group that kubeadm and Kubespray allow to bootstrap.
	tokenGroup = "system:bootstrappers:kubeadm:default-node-token"
)

func hostDigest(host string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(host))) }

// NewToken implements [node.Cluster]. For a service account it returns the token
// in the account's Secret, and asks for a short-lived one only if there is none.
func (c *Cluster) NewToken(ctx context.Context, req node.TokenRequest) (inventory.Secret, error) {
	if req.TTL <= 0 {
		return "", errors.New("a token needs a time to live")
	}
	if req.ServiceAccount != "" {
		token, err := c.accountToken(ctx, req)
		if err != nil {
			return "", fmt.Errorf("getting a token of service account %s: %w", req.ServiceAccount, err)
		}
		return token, nil
	}
	// The API server's clock decides when the token ends.
	now, err := c.clock(ctx)
	if err != nil {
		return "", err
	}
	if now.IsZero() {
		now = time.Now()
	}
	random := strings.ToLower(rand.Text())
	id, secret := random[:6], random[6:22]
	_, err = c.client.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        "bootstrap-token-" + id,
			Labels:      map[string]string{tokenLabel: hostDigest(req.Host)},
			Annotations: map[string]string{tokenHost: req.Host},
		},
		Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"description":                    "Made by Keelson to bootstrap " + req.Host + " again.",
			"token-id":                       id,
			"token-secret":                   secret,
			"expiration":                     now.Add(req.TTL).UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"auth-extra-groups":              tokenGroup,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("making a bootstrap token: %w", err)
	}
	return inventory.Secret(id + "." + secret), nil
}

func (c *Cluster) accountToken(ctx context.Context, req node.TokenRequest) (inventory.Secret, error) {
	namespace, name, _ := strings.Cut(req.ServiceAccount, "/")
	accounts := c.client.CoreV1().ServiceAccounts(namespace)
	account, err := accounts.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	secrets, err := c.client.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)})
	if err != nil {
		return "", err
	}
	// A Secret outlives the key that signed its token, so each is tried, the newest first.
	slices.SortStableFunc(secrets.Items, func(a, b corev1.Secret) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, s := range secrets.Items {
		token := inventory.Secret(s.Data[corev1.ServiceAccountTokenKey])
		if token == "" || s.Annotations[corev1.ServiceAccountUIDKey] != string(account.UID) {
			continue
		}
		_, err := c.Authorize(ctx, node.Credential{Token: token})
		if !errors.Is(err, node.ErrRejected) {
			return token, nil
		}
	}
	made, err := accounts.CreateToken(ctx, name, &authnv1.TokenRequest{
		Spec: authnv1.TokenRequestSpec{ExpirationSeconds: new(int64(max(req.TTL, 10*time.Minute).Seconds()))}, // the API's least
	}, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		return "", errors.New("it has no token that works; delete its token Secrets, so that the controller manager makes new ones")
	}
	if err != nil {
		return "", err
	}
	return inventory.Secret(made.Status.Token), nil
}

func (c *Cluster) tokenHosts(ctx context.Context) ([]string, error) {
	list, err := c.client.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: tokenLabel})
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, s := range list.Items {
		hosts = append(hosts, s.Annotations[tokenHost])
	}
	return hosts, nil
}

// DeleteTokens implements [node.Cluster].
func (c *Cluster) DeleteTokens(ctx context.Context, host string) error {
	return c.client.CoreV1().Secrets(metav1.NamespaceSystem).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{
		LabelSelector: tokenLabel + "=" + hostDigest(host),
		FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken),
	})
}

// Authorize implements [node.Cluster]. It logs in with the credential alone, as
// the kubelet will, and asks whether it may create CSRs.
func (c *Cluster) Authorize(ctx context.Context, cred node.Credential) (string, error) {
	config := rest.AnonymousClientConfig(c.config)
	var user string
	switch {
	case cred.Certificate != "":
		config.CertData, config.KeyData = []byte(cred.Certificate), []byte(cred.Key)
		pair, err := tls.X509KeyPair(config.CertData, config.KeyData)
		if err != nil {
			return "", fmt.Errorf("%w: it is not a certificate with its key", node.ErrRejected)
		}
		user = pair.Leaf.Subject.CommonName
	case isToken(string(cred.Token)):
		config.BearerToken = string(cred.Token)
	default:
		return "", fmt.Errorf("%w: it is not a token", node.ErrRejected)
	}
	as, err := New(config)
	if err != nil {
		return "", err
	}
	defer as.Close() //nolint:errcheck // It cannot fail.
	review, err := as.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authzv1.SelfSubjectAccessReview{
		Spec: authzv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authzv1.ResourceAttributes{Verb: "create", Group: csrGroup, Resource: csrResource}},
	}, metav1.CreateOptions{})
	switch {
	// Any user but the anonymous one may ask this about itself.
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || isCertificateAlert(err):
		return "", node.ErrRejected
	case err != nil:
		return "", err
	case !review.Status.Allowed:
		return "", node.ErrForbidden
	case user != "":
		return user, nil
	}
	owner, err := c.client.AuthenticationV1().TokenReviews().Create(ctx, &authnv1.TokenReview{
		Spec: authnv1.TokenReviewSpec{Token: config.BearerToken},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("asking whose the token is: %w", err)
	}
	if !owner.Status.Authenticated {
		return "", node.ErrRejected
	}
	return owner.Status.User.Username, nil
}

// isToken reports whether s can go in a header. net/http may quote one that cannot.
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}

// isCertificateAlert reports that the server ended the handshake over our
// certificate. crypto/tls exports no type for alerts from the other side.
func isCertificateAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}
