{{- if .Values.ingress.enabled }}
{{- $hosts := list }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "updater.labels" (list $ "updater") | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    {{- range $key, $updater := .Values.updaters }}
    {{- with $updater.host }}
    {{- $hosts = append $hosts . }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "updater.name" (list $ $key) }}
                # Never the admin port, which API_TOKEN does not guard.
                port:
                  name: http
    {{- end }}
    {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - secretName: {{ quote . }}
      hosts: {{ toJson $hosts }}
  {{- end }}
{{- end }}
