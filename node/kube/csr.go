package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keelson/keelson/node"
)

const (
	csrGroup    = "certificates.k8s.io"
	csrResource = "certificatesigningrequests"
)

// The JSON of a v1beta1 request is that of a v1 request without some fields, and
// servers drop the fields that they don't know. So one type serves both.

// csrPath returns the path of the resource. It looks for the resource and not
// just the version, because today's v1beta1 holds other kinds.
func (c *Cluster) csrPath(ctx context.Context) (string, error) {
	if known := c.knownCSRPath.Load(); known != nil {
		return *known, nil
	}
	for _, version := range []string{"v1", "v1beta1"} {
		group := "/apis/" + csrGroup + "/" + version
		resources, err := c.resources(ctx, group)
		if err != nil {
			return "", err
		}
		if slices.ContainsFunc(resources, func(r metav1.APIResource) bool { return r.Name == csrResource }) {
			found := group + "/" + csrResource
			c.knownCSRPath.Store(&found)
			return found, nil
		}
	}
	return "", errors.New("the API server does not serve certificate signing requests")
}

// resources lists what a group's version serves: nothing, if there is no such version.
func (c *Cluster) resources(ctx context.Context, path string) ([]metav1.APIResource, error) {
	var list metav1.APIResourceList
	err := c.get(ctx, path, nil, &list)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return list.APIResources, err
}

// CSRs implements [node.Cluster].
func (c *Cluster) CSRs(ctx context.Context) ([]node.CSR, error) {
	path, err := c.csrPath(ctx)
	if err != nil {
		return nil, err
	}
	var csrs []node.CSR
	for next := ""; ; {
		var page certv1.CertificateSigningRequestList
		if err := c.get(ctx, path, map[string]string{"limit": "500", "continue": next}, &page); err != nil {
			return nil, fmt.Errorf("listing CSRs: %w", err)
		}
		for i := range page.Items {
			csrs = append(csrs, convertCSR(&page.Items[i]))
		}
		if page.Continue == "" {
			return csrs, nil
		}
		next = page.Continue
	}
}

func convertCSR(in *certv1.CertificateSigningRequest) node.CSR {
	out := node.CSR{
		Name: in.Name, UID: string(in.UID), Version: in.ResourceVersion, Created: in.CreationTimestamp.Time,
		Requester: in.Spec.Username, Signer: in.Spec.SignerName, Request: in.Spec.Request, Issued: len(in.Status.Certificate) > 0,
	}
	for _, u := range in.Spec.Usages {
		out.Usages = append(out.Usages, string(u))
	}
	for _, cond := range in.Status.Conditions {
		// Old servers have no status, and mean true.
		if cond.Status == "" || cond.Status == corev1.ConditionTrue {
			out.Approved = out.Approved || cond.Type == certv1.CertificateApproved
			out.Denied = out.Denied || cond.Type == certv1.CertificateDenied || cond.Type == certv1.CertificateFailed
		}
	}
	return out
}

// Approve implements [node.Cluster].
func (c *Cluster) Approve(ctx context.Context, csr node.CSR) error {
	path, err := c.csrPath(ctx)
	if err != nil {
		return err
	}
	var obj certv1.CertificateSigningRequest
	if err := c.get(ctx, path+"/"+csr.Name, nil, &obj); err != nil {
		return err
	}
	if string(obj.UID) != csr.UID || obj.ResourceVersion != csr.Version {
		return fmt.Errorf("CSR %s has changed since it was checked", csr.Name)
	}
	obj.Status.Conditions = append(obj.Status.Conditions, certv1.CertificateSigningRequestCondition{
		Type: certv1.CertificateApproved, Status: corev1.ConditionTrue, LastUpdateTime: metav1.Now(),
		Reason: "KeelsonApprove", Message: "Keelson checked this request against the node's host.",
	})
	body, err := json.Marshal(&obj)
	if err != nil {
		return err
	}
	// The object carries its UID and version, so the server refuses to approve any other.
	return c.client.Discovery().RESTClient().Put().AbsPath(path, csr.Name, "approval").
		SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
}

// get decodes the JSON at a path into out, whatever version it says that it has.
func (c *Cluster) get(ctx context.Context, path string, params map[string]string, out runtime.Object) error {
	req := c.client.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json")
	for name, value := range params {
		req.Param(name, value)
	}
	result := req.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, out)
}
