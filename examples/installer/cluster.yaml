# Relative paths start at this file's folder.
hosts:
  - {name: node1, address: 192.0.2.11, user: admin}
  - {name: node2, address: 192.0.2.12, user: admin}
  - {name: node3, address: 192.0.2.13, user: admin}
  - {name: node4, address: 192.0.2.14, user: admin}
roleGroups:
  etcd: [node1, node2, node3]
  controlPlane: [node1]
  worker: [node4]
sshOptions: [ControlMaster=auto, ControlPersist=30s, "ControlPath=~/.ssh/installer-%C"]
pki: pki
etcd:
  version: 3.6.17
  # Without artifacts, releases are downloaded.
  artifacts: artifacts
