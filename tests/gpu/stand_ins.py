"""What takes the place of NVIDIA's image and chart."""

STAND_IN_IMAGE = "localhost/stand-in/k8s-device-plugin:v0.20.0"
STAND_IN_CHART = {
    "Chart.yaml": "{apiVersion: v2, name: nvidia-device-plugin, version: 0.20.0}",
    "values.yaml": f"image: {STAND_IN_IMAGE}",
    "templates/config.yaml": """
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}-configs"}
data: {{ toJson .Values.config.map }}
""",
    "templates/daemonset.yaml": """
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: "{{ .Release.Name }}"}
spec:
  selector: {matchLabels: {app: plugin}}
  template:
    metadata: {labels: {app: plugin}}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      containers:
        - name: plugin
          image: {{ .Values.image }}
          volumeMounts: [{name: sockets, mountPath: /var/lib/kubelet/device-plugins}]
      volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]
""",
}
