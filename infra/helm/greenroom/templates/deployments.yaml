{{- $rules := include "greenroom.rules" . | fromYaml }}
{{- $keys := include "greenroom.secretKeys" . | fromYaml }}
{{- range $name, $own := .Values.services }}
{{- $selector := include "greenroom.selector" (list $ $name) }}
{{- $isGateway := eq $name "gateway" }}
{{- $tls := and $isGateway $.Values.gateway.tlsSecret }}
{{- $probe := dict "grpc" (dict "port" 50051) }}
{{- if $isGateway }}{{/* The kubelet's gRPC probe has no TLS. */}}
{{- $probe = dict "httpGet" (dict "path" "/health" "port" "http" "scheme" (ternary "HTTP" "HTTPS" (not $tls))) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
spec:
  replicas: {{ $own.replicas | default $.Values.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        checksum/settings: {{ include (print $.Template.BasePath "/settings.yaml") $ | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      serviceAccountName: {{ $.Release.Name }}-{{ $name }}
      automountServiceAccountToken: {{ hasKey $rules $name }}
      enableServiceLinks: false
      shareProcessNamespace: true  # so that the pod's own first process reaps what workers leave
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: {{ $name }}
          image: {{ quote $.Values.image }}
          args: [serve, {{ $name }}]
          envFrom:
            - configMapRef: {name: {{ $.Release.Name }}}
            {{- if and $.Values.endpointSecret (has $name (list "gateway" "deployer" "scorer")) }}
            - secretRef: {name: {{ $.Values.endpointSecret }}}
            {{- end }}
          env:
            - {name: GREENROOM_HOST, value: 0.0.0.0}
            - {name: GREENROOM_ADVERTISE_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: GREENROOM_GRPC_PORT, value: "50051"}
            - {name: GREENROOM_HTTP_PORT, value: "8080"}
            - {name: GREENROOM_METRICS_PORT, value: "9464"}
            {{- if eq $name "trainer" }}{{/* Panels' Jobs call the scorer, and have no database to find it in. */}}
            - {name: GREENROOM_SCORER_ADDRESS, value: "{{ $.Release.Name }}-scorer.{{ $.Release.Namespace }}:50051"}
            {{- end }}
            {{- if and (eq $name "scorer") (not $.Values.settings.threads) }}{{/* Its judges would count the node's cores. */}}
            - {name: GREENROOM_THREADS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
            {{- end }}
            {{- if $tls }}
            - {name: GREENROOM_TLS_CERTIFICATE, value: /etc/greenroom/tls/tls.crt}
            - {name: GREENROOM_TLS_KEY, value: /etc/greenroom/tls/tls.key}
            {{- end }}
            {{- range concat (list "GREENROOM_DATABASE" "GREENROOM_SERVICE_TOKEN") (get $keys $name | default list) }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.secret }}, key: {{ . }}, optional: {{ eq . "HF_TOKEN" }}}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
            {{- if $isGateway }}
            - {name: http, containerPort: 8080}
            {{- end }}
          startupProbe: {{ merge (dict "periodSeconds" 2 "failureThreshold" 150) $probe | toJson }}
          readinessProbe: {{ merge (dict "periodSeconds" 5 "timeoutSeconds" 3) $probe | toJson }}
          livenessProbe: {{ merge (dict "periodSeconds" 10 "timeoutSeconds" 5 "failureThreshold" 6) $probe | toJson }}
          resources: {{ $own.resources | default $.Values.resources | toJson }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: home, mountPath: /var/lib/greenroom}
            - {name: tmp, mountPath: /tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/greenroom/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ $tls }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
