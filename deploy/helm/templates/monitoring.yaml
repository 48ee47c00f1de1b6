{{- /* The chart's files/ holds links into deploy/prometheus and deploy/grafana. `helm package` copies their targets. */}}
{{- $labels := include "updater.labels" (list $ "monitoring") | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- merge dict .Values.serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  # Gives job="gkm-updater", as in the compose stack.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "updater.selector" (list $ "updater") | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The rules look back an hour. With labels that name the pod, a replaced pod's alerts would fire for that long.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_service_name]
          targetLabel: instance
        - action: labeldrop
          regex: pod
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- merge dict .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}.dashboards
  namespace: {{ .Values.grafanaDashboard.namespace | default .Release.Namespace | quote }}
  labels: {{- merge dict .Values.grafanaDashboard.labels $labels | toYaml | nindent 4 }}
data: {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
