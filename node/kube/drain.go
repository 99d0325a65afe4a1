package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"

	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/node"
)

// Drain implements [node.Cluster]. The pods of DaemonSets and static pods stay.
// If any pod may not be evicted under opts, none is.
func (c *Cluster) Drain(ctx context.Context, name string, opts node.DrainOptions) error {
	if opts.Timeout <= 0 {
		opts.Timeout = 5 * time.Minute
	}
	bounded, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	// The helper asks for the eviction API with no context, so the client has to bring one.
	client, err := kubernetes.NewForConfigAndClient(c.config, &http.Client{Transport: within{bounded, c.http.Transport}})
	if err != nil {
		return err
	}
	left := remaining{pods: make(map[string]bool)}
	helper := &drain.Helper{
		Ctx: bounded, Client: client, Timeout: opts.Timeout, ChunkSize: 500,
		Force: opts.EvictUnmanaged, DeleteEmptyDirData: opts.EvictLocalData, IgnoreAllDaemonSets: true,
		GracePeriodSeconds:              -1, // each pod's own; zero would kill at once
		EvictErrorRetryDelay:            time.Second,
		OnPodDeletionOrEvictionFinished: left.finished,
		Out:                             io.Discard, ErrOut: io.Discard,
	}
	list, errs := helper.GetPodsForDeletion(name)
	if len(errs) > 0 {
		return refusedPods(errors.Join(errs...).Error())
	}
	pods := list.Pods()
	if len(pods) == 0 {
		return nil
	}
	// Without evictions the helper would delete pods, past their budgets.
	core, err := c.resources(bounded, "/api/v1")
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(core, func(r metav1.APIResource) bool {
		return r.Name == drain.EvictionSubresource && r.Kind == drain.EvictionKind && r.Group != "" && r.Version != ""
	}) {
		return errors.New("the API server has no eviction API, so disruption budgets cannot be honoured")
	}
	for _, pod := range pods {
		left.pods[pod.Namespace+"/"+pod.Name] = true
	}
	err = helper.DeleteOrEvictPods(pods)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && bounded.Err() != nil:
		return fmt.Errorf("after %v these pods are still there: %s; a disruption budget may forbid their eviction, or they are slow to stop",
			opts.Timeout, strings.Join(slices.Sorted(maps.Keys(left.pods)), ", "))
	default:
		return err
	}
}

// within makes every request under one context.
type within struct {
	ctx  context.Context
	next http.RoundTripper
}

func (w within) RoundTrip(req *http.Request) (*http.Response, error) {
	return w.next.RoundTrip(req.WithContext(w.ctx))
}

// remaining holds the pods that have not gone yet.
type remaining struct {
	mu   sync.Mutex
	pods map[string]bool
}

func (r *remaining) finished(pod *corev1.Pod, _ bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.pods, pod.Namespace+"/"+pod.Name)
	}
}

// refusedPods rewords the drain helper's refusal, which names kubectl's flags and
// in one place repeats its verb.
func refusedPods(said string) error {
	const force, deleteData = "use --force to override", "use --delete-emptydir-data to override"
	reworded := strings.NewReplacer(
		force, "allow evicting unmanaged pods",
		deleteData, "allow evicting local data",
		"cannot delete cannot delete", "cannot delete")
	err := errors.New("no pod was evicted: " + reworded.Replace(said))
	if strings.Contains(said, force) {
		err = option.Suggest(option.EvictUnmanaged, err)
	}
	if strings.Contains(said, deleteData) {
		err = option.Suggest(option.EvictLocalData, err)
	}
	return err
}
