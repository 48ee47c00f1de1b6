{{- define "updater.kibanaPod" -}}
{{- $keys := .Values.kibana.updaters | default (keys .Values.updaters | sortAlpha) -}}
{{- $layer := list $ (include "updater.name" (list $ "kibana")) .Values.kibana -}}
{{- $datasets := list -}}
restartPolicy: Never
{{ include "updater.pod" (list $ 65534) }}
{{- /* The updaters share most objects, so all but the last are init containers, which run one at a time. */}}
{{- range $key := $keys }}
{{- with get $.Values.updaters $key }}
{{- $datasets = append $datasets .dataset }}
{{- if eq $key (last $keys) }}
containers:
{{- else if eq $key (first $keys) }}
initContainers:
{{- end }}
  - name: {{ quote $key }}
    args: [kibana, install]
    {{- include "updater.container" (list $ .) | nindent 4 }}
      {{- /* The columns of an operator's own query are known only to the database. */}}
      {{- if hasKey $.Values.datasets .dataset }}
      {{- include "updater.databaseVariables" (list $ $key) | indent 6 }}
      {{- end }}
    envFrom: {{- include "updater.layerSources" $layer | indent 6 }}
{{- end }}
{{- end }}
{{ include "updater.volumes" (list $ $datasets) }}
{{- end -}}

{{- if and .Values.kibana.enabled .Values.updaters }}
{{- $pod := include "updater.kibanaPod" . }}
{{- $checksum := cat $pod (toJson .Values.kibana) (toJson .Values.podAnnotations) .Chart.AppVersion .Release.Revision | sha256sum | trunc 8 }}
{{- include "updater.layerObjects" (list $ (include "updater.name" (list $ "kibana")) .Values.kibana) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each revision has its own. It is no hook, so that a slow Kibana holds up no updater.
  name: {{ include "updater.name" (list $ "kibana") }}-{{ $checksum }}
  labels: {{- include "updater.labels" (list $ "kibana") | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "updater.labels" (list $ "kibana") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- $pod | nindent 6 }}
{{- end }}
