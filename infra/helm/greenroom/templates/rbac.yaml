{{- $rules := include "greenroom.rules" . | fromYaml -}}
# Of predictors and Jobs. It may do nothing: it only leads KServe to the Secret, to fetch an artifact for vLLM.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-workers
automountServiceAccountToken: false
secrets:
  - name: {{ .Values.secret }}
{{- range $name, $_ := .Values.services }}
{{- $account := printf "%s-%s" $.Release.Name $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
{{- with get $rules $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}
rules: {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
