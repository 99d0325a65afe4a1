package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/node"
)

var _ node.ClientIssuer = (*Cluster)(nil)

// issueBound bounds the wait for a signer, for a context with no deadline.
const issueBound = 10 * time.Minute

// IssueClientCertificate implements [node.ClientIssuer]. It deletes its CSR afterwards.
func (c *Cluster) IssueClientCertificate(ctx context.Context, request []byte) ([]byte, error) {
	resource, err := c.csrPath(ctx)
	if err != nil {
		return nil, err
	}
	name, err := c.createCSR(ctx, resource, request)
	if err != nil {
		return nil, fmt.Errorf("creating a CSR: %w", err)
	}
	defer func() {
		ctx, cancel := job.Cleanup(ctx, 5*time.Second)
		defer cancel()
		// One that stays holds no secret, and the cluster collects it within a day.
		c.client.Discovery().RESTClient().Delete().AbsPath(resource, name).Do(ctx)
	}()
	var cert []byte
	err = job.Wait(ctx, issueBound, func(ctx context.Context) error {
		var obj certv1.CertificateSigningRequest
		if err := c.get(ctx, path.Join(resource, name), nil, &obj); err != nil {
			return err
		}
		switch csr := convertCSR(&obj); {
		case csr.Issued:
			cert = obj.Status.Certificate
			return nil
		case csr.Denied:
			return job.Final(errDenied)
		case !csr.Approved:
			// If the cluster's own approver came first, this fails and the next look sees why.
			if err := c.Approve(ctx, csr); err != nil {
				return err
			}
		}
		return errUnsigned
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for the certificate of CSR %s: %w", name, err)
	}
	return cert, nil
}

var (
	errDenied   = errors.New("it was denied")
	errUnsigned = errors.New("no signer has issued it")
)

func (c *Cluster) createCSR(ctx context.Context, resource string, request []byte) (name string, err error) {
	body, err := json.Marshal(&certv1.CertificateSigningRequest{
		TypeMeta:   metav1.TypeMeta{Kind: "CertificateSigningRequest", APIVersion: csrGroup + "/" + path.Base(path.Dir(resource))},
		ObjectMeta: metav1.ObjectMeta{GenerateName: "keelson-"},
		Spec: certv1.CertificateSigningRequestSpec{
			Request:    request,
			SignerName: certv1.KubeAPIServerClientKubeletSignerName,
			// Older signers demand key encipherment, whatever the key.
			Usages: []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageKeyEncipherment, certv1.UsageClientAuth},
		},
	})
	if err != nil {
		return "", err
	}
	result := c.client.Discovery().RESTClient().Post().AbsPath(resource).
		SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return "", err
	}
	answer, _ := result.Raw()
	var created certv1.CertificateSigningRequest
	err = json.Unmarshal(answer, &created)
	return created.Name, err
}
