{{/* Takes a list of the root and a service's name. */}}
{{- define "greenroom.selector" -}}
greenroom.dev/mesh: {{ (index . 0).Release.Name | quote }}
greenroom.dev/role: control
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* What each service may do in the cluster. One that is not here gets no token. */}}
{{- define "greenroom.rules" -}}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list") }}
{{- $jobs := dict "apiGroups" (list "batch") "resources" (list "jobs") "verbs" (list "get" "create" "patch" "delete") }}
deployer:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, list, create, patch, delete]}
  - {{ toJson $pods }}
quantizer: {{ toJson (list $jobs $pods) }}
trainer: {{ toJson (list $jobs $pods) }}
{{- end }}

{{/* The keys of the Secret that each service needs, beyond the database and the service token. */}}
{{- define "greenroom.secretKeys" -}}
gateway: [GREENROOM_ADMIN_TOKEN, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, HF_TOKEN]
storage: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
quantizer: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, HF_TOKEN]
scorer: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, HF_TOKEN]
trainer: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, HF_TOKEN]
{{- end }}
