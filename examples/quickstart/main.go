// Quickstart shows Keelson's main job on this machine, with no set-up.
//
// It makes three etcd hosts and two workers as directories on loopback, gives each
// its certificates, installs real etcd, uses it with a worker's certificate, and
// upgrades it under a writer. It removes the hosts when it ends. The first run
// builds etcd from its Go modules into the user's cache.
//
// It needs Linux, and no privilege.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
)

// Two patch releases share most of their build.
const firstVersion, nextVersion = "3.6.16", "3.6.17"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A reader that goes away, such as head, must not keep us from cleaning up. Nor
	// does SIGPIPE mean stop: a write to a member that is restarting raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	if runtime.GOOS != "linux" {
		return errors.New("this machine plays the hosts, so it must run Linux")
	}
	heading("Getting etcd")
	archives, err := ensureArchives(ctx, firstVersion, nextVersion)
	if err != nil {
		return orInterrupted(ctx, err)
	}

	heading("Making three etcd hosts and two workers")
	hosts, err := newDirHosts()
	if err != nil {
		return err
	}
	defer func() {
		heading("Cleaning up")
		err = errors.Join(orInterrupted(ctx, err), hosts.remove(context.WithoutCancel(ctx)))
	}()
	tr, spec := hosts.transport(), hosts.spec()
	spec.Version, spec.Artifacts.Dir = firstVersion, archives

	heading("Giving each host its own certificates")
	plan, err := certs.PlanSync(ctx, tr, spec.Certs)
	if err != nil {
		return err
	}
	if _, err := showAndApply(ctx, plan); err != nil {
		return err
	}
	if err := hosts.list("worker1"); err != nil {
		return err
	}

	heading("Installing etcd " + firstVersion)
	if plan, err = etcd.PlanCluster(ctx, tr, spec); err != nil {
		return err
	}
	result, err := showAndApply(ctx, plan)
	if err != nil {
		return err
	}

	heading("Writing and reading with worker1's certificate")
	client, err := hosts.client("worker1", result.Endpoints)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	if err := greet(ctx, client); err != nil {
		return err
	}

	heading("Planning again")
	if plan, err = etcd.PlanCluster(ctx, tr, spec); err != nil {
		return err
	}
	if fmt.Print(plan); !plan.Empty() || plan.Err() != nil {
		return errors.New("the second plan should have been empty")
	}

	heading("Upgrading to " + nextVersion + " under a writer")
	spec.Version = nextVersion
	if plan, err = etcd.PlanCluster(ctx, tr, spec); err != nil {
		return err
	}
	return underWriter(ctx, client, func() error {
		_, err := showAndApply(ctx, plan)
		return err
	})
}

func showAndApply(ctx context.Context, plan *keelson.Plan) (*keelson.Result, error) {
	fmt.Println(plan)
	result, err := plan.Apply(ctx, keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		if e.Kind == keelson.Finished || e.Kind == keelson.Info {
			fmt.Println(" ", e)
		}
	}})
	if err == nil {
		fmt.Print(result)
	}
	return result, err
}

// orInterrupted replaces an error that only follows from an interrupt.
func orInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }
