apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "agent.labels" . | nindent 4 }}
data:
  level: {{ .Values.level | quote }}
