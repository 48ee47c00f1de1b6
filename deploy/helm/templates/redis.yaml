{{- if .Values.redis.enabled }}
{{- $name := include "updater.name" (list $ "redis") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "updater.labels" (list $ "redis") | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "updater.selector" (list $ "redis") | nindent 6 }}
  template:
    metadata:
      # No version label, so that an upgrade of the updater leaves Redis running.
      labels: {{- include "updater.selector" (list $ "redis") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "updater.pod" (list $ 999) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          args: [--dir, /data, --appendonly, "yes", --databases, "64", --protected-mode, "no"]
          {{- include "updater.containerSecurity" . | nindent 10 }}
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          ports:
            - name: redis
              containerPort: 6379
          # Redis accepts connections while it still reads its file, and answers LOADING.
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 30
            timeoutSeconds: 5
          volumeMounts:
            - name: data
              mountPath: /data
  # Kubernetes keeps this volume when the release is uninstalled.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.redis.storageSize }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "updater.labels" (list $ "redis") | nindent 4 }}
spec:
  selector: {{- include "updater.selector" (list $ "redis") | nindent 4 }}
  ports:
    - name: redis
      port: 6379
      targetPort: redis
{{- if .Values.redis.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "updater.labels" (list $ "redis") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "updater.selector" (list $ "redis") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "updater.selector" (list $ "updater") | nindent 14 }}
      ports:
        - port: 6379
{{- end }}
{{- end }}
