{{- /* Renders nothing. It refuses, all at once, the mistakes that values.schema.json cannot describe. */}}
{{- $problems := list }}

{{- $instead := dict
  "ES_INDEX" "set the updater's `dataset`"
  "ES_ALIAS" "set the updater's `alias`"
  "ENVIRONMENT" "set the updater's `environment`"
  "NODE_ENV" "set the updater's `environment`"
  "ENV_SUFFIX" "set the updater's `envSuffix`"
  "HTTP_HOST" "remove it"
  "HTTP_PORT" "remove it"
  "ADMIN_PORT" "remove it"
}}
{{- if .Values.redis.enabled }}
{{- $_ := set $instead "REDIS_URL" "set redis.enabled to false to use your own Redis" }}
{{- end }}
{{- range $layer := concat (list .Values .Values.kibana) (values .Values.updaters) }}
{{- range $variable, $value := merge dict ($layer.settings | default dict) ($layer.secrets | default dict) }}
{{- range $decided, $wayOut := $instead }}
{{- if and $value (regexMatch (printf "^%s(_|$)" $decided) $variable) }}
{{- $problems = append $problems (printf "The chart decides %s; %s." $variable $wayOut) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- $aliases := dict }}
{{- $databases := dict }}
{{- $hasHost := false }}
{{- range $name, $updater := .Values.updaters }}
{{- $hasHost = or $hasHost $updater.host }}
{{- $alias := $updater.alias | default $updater.dataset }}
{{- /* Another environment may be on another cluster. If it is not, the updater itself refuses the alias. */}}
{{- $place := list $alias ($updater.environment | default "production") | toJson }}
{{- with get $aliases $place }}
{{- $problems = append $problems (printf "%s and %s both use the alias %s; give one another `alias`." . $name $alias) }}
{{- end }}
{{- $_ := set $aliases $place $name }}

{{- $database := $updater.redisDatabase | default 0 | toString }}
{{- with and $.Values.redis.enabled (get $databases $database) }}
{{- $other := get $.Values.updaters . }}
{{- $isOtherEnvironment := ne ($other.environment | default "production") ($updater.environment | default "production") }}
{{- if or $isOtherEnvironment (has "geokrety" (list $other.dataset $updater.dataset)) }}
{{- $problems = append $problems (printf "%s and %s cannot share Redis database %s; give one another `redisDatabase`." . $name $database) }}
{{- end }}
{{- end }}
{{- $_ := set $databases $database $name }}
{{- end }}

{{- if and .Values.ingress.enabled (not $hasHost) }}
{{- $problems = append $problems "The Ingress is on, but no updater has a `host`; give one a host." }}
{{- end }}

{{- with .Values.kibana }}
{{- if and .enabled (not (or .settings.KIBANA_URL .secrets.KIBANA_URL .existingSecret)) }}
{{- $problems = append $problems "The Kibana Job is on, but has no address; set kibana.settings.KIBANA_URL." }}
{{- end }}
{{- range .updaters }}
{{- if not (hasKey $.Values.updaters .) }}
{{- $problems = append $problems (printf "kibana.updaters names %s, which is not under `updaters`; correct the name." .) }}
{{- end }}
{{- end }}
{{- end }}

{{- with $problems }}
{{- uniq . | join "\n" | printf "\n%s" | fail }}
{{- end }}
