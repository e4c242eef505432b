{{- $image := required "set image to one that was built from infra/Dockerfile" .Values.image }}
{{- if not (or .Values.gateway.tlsSecret .Values.gateway.plaintext) }}
{{- fail "set gateway.tlsSecret, or gateway.plaintext=true behind something that ends TLS" }}
{{- end }}
{{- $workers := dict "namespace" .Release.Namespace "mesh" .Release.Name "secret" .Values.secret }}
{{- $_ := set $workers "service_account" (printf "%s-workers" .Release.Name) }}
{{- $_ := set $workers "image_pull_secrets" .Values.imagePullSecrets }}
{{- $_ := set $workers "image" (.Values.workers.image | default $image) }}
{{- range $name, $value := omit .Values.workers "image" }}{{ $_ := set $workers $name $value }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  GREENROOM_RUNTIME: kubernetes
  GREENROOM_KUBERNETES: {{ toJson $workers | quote }}
  GREENROOM_STORE: {{ required "set store to such as s3://models/greenroom" .Values.store | quote }}
  GREENROOM_S3_ENDPOINT: {{ quote .Values.s3Endpoint }}
  GREENROOM_S3_REGION: {{ quote .Values.s3Region }}
  GREENROOM_PLAINTEXT: {{ quote .Values.gateway.plaintext }}
  {{- with .Values.otlpEndpoint }}
  OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote . }}
  {{- end }}
  {{- range $name, $value := .Values.settings }}
  {{- if or (hasSuffix "token" $name) (has $name (list "database" "s3_access_key" "s3_secret_key")) }}
  {{- fail (printf "settings.%s belongs in the Secret" $name) }}
  {{- end }}
  GREENROOM_{{ upper $name }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
