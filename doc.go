// Package keelson keeps the foundations of a Kubernetes cluster alive: etcd's
// certificates, etcd itself, and the kubelets' credentials.
//
// The work is done by three packages:
//
//   - [github.com/keelson/keelson/certs] gives each host its own etcd
//     certificates, and nothing more.
//   - [github.com/keelson/keelson/etcd] installs, grows, upgrades and
//     recovers etcd.
//   - [github.com/keelson/keelson/node] brings back kubelets whose
//     credentials are dead.
//
// They take their hosts from [github.com/keelson/keelson/inventory] and
// reach them through a [github.com/keelson/keelson/transport.Transport].
//
// This package holds the words that they share. Every workflow has a function
// whose name starts with Plan. It reads the hosts, changes nothing, and returns
// a [Plan]. Print the plan for a dry run, or apply it:
//
//	plan, err := etcd.PlanCluster(ctx, tr, spec)
//	if err != nil {
//		return err
//	}
//	fmt.Print(plan)
//	result, err := plan.Apply(ctx, keelson.ApplyOptions{OnEvent: show})
//
// A Plan function returns an error when its input is unusable. What it finds
// wrong with the hosts goes in the plan, all at once, as blockers.
//
// Match a [Note] by its code, and an [Event] to its [Step] by ID. To run several
// plans under one lease, use [Sequence]. To resume an interrupted run, plan again.
package keelson
