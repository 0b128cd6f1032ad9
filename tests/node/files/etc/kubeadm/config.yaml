apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.99.0.1}
nodeRegistration:
  imagePullPolicy: Never
  taints: []
  kubeletExtraArgs: [{name: node-ip, value: 10.99.0.1}]
patches: {directory: /etc/kubeadm/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $VERSION
networking: {podSubnet: 10.244.0.0/24}
etcd: {local: {imageTag: $ETCD}}
apiServer:
  extraArgs:
    - {name: audit-policy-file, value: /etc/kubeadm/audit-policy.yaml}
    - {name: audit-log-path, value: /etc/kubeadm/audit.log}
  extraVolumes: [{name: audit, hostPath: /etc/kubeadm, mountPath: /etc/kubeadm}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
oomScoreAdj: 0
failSwapOn: false
# The disk is the host's, and may be nearly full.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, imagefs.available: 0%, nodefs.inodesFree: 0%}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The size of the conntrack table is the host's, and a privileged pod could set it.
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
