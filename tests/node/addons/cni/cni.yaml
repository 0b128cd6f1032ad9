apiVersion: v1
kind: ConfigMap
metadata: {name: cni}
data:
  10-bridge.conflist: |
    {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
      "isDefaultGateway": true, "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24"}]]}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni}
spec:
  selector: {matchLabels: {app: cni}}
  template:
    metadata: {labels: {app: cni}}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
        - name: install
          image: localhost/busybox:1
          command: [sh, -c, "cp /config/10-bridge.conflist /host/; exec sleep 86400"]
          volumeMounts: [{name: config, mountPath: /config}, {name: host, mountPath: /host}]
      volumes: [{name: config, configMap: {name: cni}}, {name: host, hostPath: {path: /etc/cni/net.d}}]
