# Goes in /etc/kubernetes/manifests on each control-plane node, in place of kube-addon-manager's.
apiVersion: v1
kind: Pod
metadata:
  name: addonmgr
  namespace: kube-system
  labels:
    component: addonmgr
    tier: control-plane
spec:
  # The network plugin may be one of the addons. It also makes the host name the node's.
  hostNetwork: true
  priorityClassName: system-node-critical
  # The kubelet does not look the class up for a static Pod.
  priority: 2000001000
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 10
  securityContext:
    # kubeadm's admin.conf is root's alone, and fsGroup does not apply to a hostPath. With a
    # kubeconfig and manifests that 65532 can read, drop these two lines.
    runAsUser: 0
    runAsGroup: 0
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: addonmgr
      # No image is published: build the Dockerfile, and name yours here.
      image: localhost/addonmgr:0.2.0
      args: [run]
      env:
        - name: KUBECONFIG
          value: /etc/kubernetes/admin.conf
        - name: ADDONMGR_LISTEN
          value: 127.0.0.1:9440
        - name: ADDONMGR_MAX_PRUNE
          value: "30"
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      resources:
        requests:
          cpu: 10m
          memory: 100Mi
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 9440, path: /healthz}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 9440, path: /healthz}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 9440, path: /readyz}
        timeoutSeconds: 5
      volumeMounts:
        # At the host's own path, because the set's name comes from it.
        - {name: addons, mountPath: /etc/kubernetes/addons, readOnly: true}
        - {name: admission-controls, mountPath: /etc/kubernetes/admission-controls, readOnly: true}
        - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf, readOnly: true}
        # For a kubeconfig's embedded certificates, and the copy of a chart that is being rendered.
        - {name: tmp, mountPath: /tmp}
  # One by one, as the rest of /etc/kubernetes holds the cluster's signing keys.
  volumes:
    - name: addons
      hostPath: {path: /etc/kubernetes/addons, type: DirectoryOrCreate}
    - name: admission-controls
      hostPath: {path: /etc/kubernetes/admission-controls, type: DirectoryOrCreate}
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/admin.conf, type: File}
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 272Mi}
