# Offers each node's NVIDIA GPUs to the scheduler as nvidia.com/gpu. The node needs the driver and the
# NVIDIA container toolkit; `addonmgr gpu` says what is missing.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-device-plugin-daemonset
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nvidia-device-plugin
    # The plugin's need for memory differs from cluster to cluster, and a node whose plugin is killed loses
    # its GPUs. EnsureExists lets an operator raise it in the cluster and keep the raise. In return, later
    # edits to this file do not reach a DaemonSet that exists.
    addonmanager.kubernetes.io/mode: EnsureExists
spec:
  selector:
    matchLabels:
      # The same as in NVIDIA's manifest: a selector cannot change, and clusters move between the two.
      name: nvidia-device-plugin-ds
  # A plugin that keeps crashing is Ready for a moment at each start, which must not count as available.
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        name: nvidia-device-plugin-ds
        app.kubernetes.io/name: nvidia-device-plugin
    spec:
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: nvidia-device-plugin-ctr
          image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: device-plugins
              mountPath: /var/lib/kubelet/device-plugins
      volumes:
        - name: device-plugins
          hostPath:
            path: /var/lib/kubelet/device-plugins
      # GPU pools are tainted in many ways; nvidia.com/gpu=present is only one.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
        - {operator: Exists, effect: NoExecute}
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            # Any one term is enough. Each names one sign of an NVIDIA GPU, then rules out the nodes where
            # GKE, kOps, the GPU Operator or a DRA driver serves the GPUs, and those that opt out.
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
                  - &no-gke {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
                  - &no-kops {key: kops.k8s.io/gpu, operator: DoesNotExist}
                  - &no-operator {key: nvidia.com/gpu.deploy.device-plugin, operator: DoesNotExist}
                  - &no-dra {key: nvidia.com/gpu.deploy.dra-driver, operator: DoesNotExist}
                  - &no-opt-out {key: addonmgr/skip-nvidia-device-plugin, operator: DoesNotExist}
              - matchExpressions:
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}
                  - *no-gke
                  - *no-kops
                  - *no-operator
                  - *no-dra
                  - *no-opt-out
              - matchExpressions:
                  - {key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"]}
                  - *no-gke
                  - *no-kops
                  - *no-operator
                  - *no-dra
                  - *no-opt-out
              - matchExpressions:
                  - {key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"]}
                  - *no-gke
                  - *no-kops
                  - *no-operator
                  - *no-dra
                  - *no-opt-out
              - matchExpressions:
                  - {key: k8s.amazonaws.com/accelerator, operator: Exists}
                  - *no-gke
                  - *no-kops
                  - *no-operator
                  - *no-dra
                  - *no-opt-out
              - matchExpressions:
                  - {key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}
                  - *no-gke
                  - *no-kops
                  - *no-operator
                  - *no-dra
                  - *no-opt-out
              - matchExpressions:
                  - {key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}
                  - *no-gke
                  - *no-kops
                  - *no-operator
                  - *no-dra
                  - *no-opt-out
