// Package etcd installs etcd and looks after it for life, without losing a
// write.
//
// [PlanCluster] brings hosts to the state that a [Spec] describes. It installs a
// new cluster, adds members, upgrades, downgrades and changes settings, whichever
// the hosts turn out to need. What loses something has a function of its own:
// [PlanRemove], [PlanReplace] and [PlanRestore]. [Inspect] only reads.
//
// The hosts and etcd's member list are the truth; the control node keeps only the
// CA and snapshots. Members restart one at a time, and only while the others
// hold a quorum. Data is moved aside, never deleted. A lease on the members
// keeps a second control node out. To finish an interrupted run, plan again.
//
// Clusters that Kubespray or KubeKey installed as services are taken as they
// are, given their CA. Those in static pods or containers are only read.
//
// Package [github.com/keelson/keelson/etcd/etcdtest] simulates etcd for
// an installer's own tests.
package etcd
