{{/* (list $ part): an object's name. 52 characters leave room for what Kubernetes appends to a StatefulSet's. */}}
{{- define "updater.name" -}}
{{- $wanted := printf "%s-%s" (first .).Release.Name (last .) -}}
{{- $name := regexReplaceAll "[^a-z0-9-]" $wanted "-" -}}
{{- if or (gt (len $name) 52) (ne $name $wanted) -}}
{{- printf "%s-%s" ($name | trunc 43) ($wanted | sha256sum | trunc 8) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* (list $ component) */}}
{{- define "updater.selector" -}}
app.kubernetes.io/name: gkm-updater
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* (list $ component) */}}
{{- define "updater.labels" -}}
{{ include "updater.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* (list $ user): what every pod's spec has. With updater.containerSecurity it meets the `restricted` level. */}}
{{- define "updater.pod" -}}
{{- $values := (first .).Values -}}
# A Service named `es` or `admin` would set ES_PORT or ADMIN_PORT to tcp://...
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  seccompProfile:
    type: RuntimeDefault
{{- range $key, $value := pick $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "updater.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{/* (list $ updater): what a container needs to run a command on that updater's dataset. It ends with `env`. */}}
{{- define "updater.container" -}}
{{- $values := (first .).Values -}}
{{- $updater := last . -}}
{{- $isOwnDataset := hasKey $values.datasets $updater.dataset -}}
image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default (first .).Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
{{ include "updater.containerSecurity" . }}
resources: {{- mergeOverwrite (deepCopy $values.resources) ($updater.resources | default dict) | toYaml | nindent 2 }}
volumeMounts:
  - name: spool
    mountPath: /tmp
  - name: data
    mountPath: /data
  {{- if $isOwnDataset }}
  - name: {{ include "updater.datasetName" (list (first .) $updater.dataset) }}
    mountPath: /datasets/{{ $updater.dataset }}
    readOnly: true
  {{- end }}
  {{- with $values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
env:
  - name: ES_INDEX
    value: {{ $updater.dataset | quote }}
  - name: ES_ALIAS
    value: {{ $updater.alias | default $updater.dataset | quote }}
  - name: ENVIRONMENT
    value: {{ $updater.environment | default "production" | quote }}
  - name: HTTP_HOST
    value: 0.0.0.0
  {{- with $updater.envSuffix }}
  - name: ENV_SUFFIX
    value: {{ quote . }}
  {{- end }}
  {{- if $isOwnDataset }}
  - name: MAPPINGS_DIR
    value: /datasets
  {{- end }}
{{- end -}}

{{/* (list $ dataset): the name of its volume, and of its ConfigMap if the chart makes that. */}}
{{- define "updater.datasetName" -}}
{{ include "updater.name" (list (first .) (printf "dataset-%s" (last .))) }}
{{- end -}}

{{/* (list $ datasets): the volumes that updater.container mounts. */}}
{{- define "updater.volumes" -}}
{{- $root := first . -}}
volumes:
  - name: spool
    emptyDir:
      sizeLimit: {{ $root.Values.spoolSize }}
  - name: data
    emptyDir: {}
  {{- range $dataset := last . | uniq }}
  {{- with get $root.Values.datasets $dataset }}
  {{- $name := include "updater.datasetName" (list $root $dataset) }}
  - name: {{ $name }}
    configMap:
      name: {{ .existingConfigMap | default $name | quote }}
  {{- end }}
  {{- end }}
  {{- with $root.Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
