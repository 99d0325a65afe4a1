package staticpod

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// SplitImage returns the repository of an image, and what follows it: a tag with
// its colon, a digest with its at sign, both, or nothing.
func SplitImage(image string) (repository, rest string) {
	name := strings.LastIndexByte(image, '/') + 1 // A registry's port has a colon too.
	end := strings.IndexAny(image[name:], ":@")
	if end < 0 {
		return image, ""
	}
	return image[:name+end], image[name+end:]
}

const trialName = "keelson-trial"

// TrialFiles returns the paths that [Pod.Try] writes, which an interrupted run may leave.
func (p Pod) TrialFiles() []string {
	return []string{p.Sibling(trialName).Manifest, p.Sibling(trialName).HeldPath()}
}

// A Trial is a container that shows an image to be usable.
type Trial struct {
	Image, PullPolicy string
	// Command must go on running, and do nothing. It is given one more argument.
	Command []string
	// Bound bounds the pull and the start.
	Bound time.Duration
}

// Try has the kubelet run a trial beside the pod, calls use with its process, and removes it.
// So the image is pulled with the very mirrors and credentials that the pod's would be.
func (p Pod) Try(ctx context.Context, trial Trial, use func(transport.Process) error) (err error) {
	name := trialName + "-" + strings.ToLower(rand.Text()[:8])
	command, _ := json.Marshal(append(slices.Clone(trial.Command), name)) // strings always can be
	manifest := fmt.Appendf(nil, `apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: kube-system}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers: [{name: trial, image: %q, imagePullPolicy: %q, command: %s}]
`, name, trial.Image, cmp.Or(trial.PullPolicy, "IfNotPresent"), command)

	// It is written beside the held manifests, so that the kubelet never sees a part of it.
	pod := p.Sibling(trialName)
	defer func() {
		cleanup, cancel := job.Cleanup(ctx, time.Minute)
		defer cancel()
		err = cmp.Or(err, pod.remove(cleanup, pod.Manifest))
	}()
	err = p.Transport.Write(ctx, p.Host,
		transport.File{Path: pod.HeldPath(), Mode: 0o600, Content: transport.Bytes(manifest)},
		transport.File{Path: pod.Manifest, Kind: transport.Moved, Target: pod.HeldPath()})
	if err != nil {
		return err
	}
	var process transport.Process
	query := transport.Query{Want: transport.Processes, Name: trial.Command[0]}
	err = job.Wait(ctx, trial.Bound, func(ctx context.Context) error {
		a, err := hostread.Read(ctx, p.Transport, p.Host, query)
		if err != nil {
			return err
		}
		for _, process = range a[query].Processes {
			if slices.Contains(process.Args, name) {
				return nil
			}
		}
		return p.whyNotStarted(ctx, name)
	})
	if err != nil {
		return err
	}
	return use(process)
}

// whyNotStarted returns the kubelet's complaint about a pod, which is final, or else a reason to wait.
func (p Pod) whyNotStarted(ctx context.Context, name string) error {
	for line := range strings.Lines(service.Systemd("kubelet").Logs(ctx, p.Transport, p.Host, 200)) {
		_, complaint, failed := strings.Cut(line, `"Error syncing pod, skipping" err=`)
		if failed && strings.Contains(complaint, name) {
			complaint, _, _ = strings.Cut(complaint, ` pod="`)
			return job.Final(errors.New("the kubelet says: " + strings.NewReplacer(`\`, "", `"`, "").Replace(complaint)))
		}
	}
	return errors.New("the kubelet has not started a container from it")
}
