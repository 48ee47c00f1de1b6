{{- include "updater.layerObjects" (list $ .Release.Name .Values) }}
{{- range $name, $dataset := .Values.datasets }}
{{- with $dataset.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "updater.datasetName" (list $ $name) }}
  labels: {{- include "updater.labels" (list $ "dataset") | nindent 4 }}
data: {{ toJson . }}
{{- end }}
{{- end }}
