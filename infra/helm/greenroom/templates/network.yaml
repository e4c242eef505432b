{{- if .Values.networkPolicy.enabled }}
{{- $mesh := dict "greenroom.dev/mesh" .Release.Name }}
{{- $roles := dict }}
{{- range list "control" "predictor" "worker" }}
{{- $_ := set $roles . (dict "matchLabels" (merge (dict "greenroom.dev/role" .) $mesh) | toJson) }}
{{- end -}}
# Nothing comes in but what is allowed here and below, and nothing goes out to a cloud's metadata service.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  podSelector: {matchLabels: {{ toJson $mesh }}}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.scrapers }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 9464}]
  {{- end }}
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
# Jobs call back to the service that launched them, on a port of their own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-control
spec:
  podSelector: {{ $roles.control }}
  ingress:
    - from: [{podSelector: {{ $roles.control }}}, {podSelector: {{ $roles.worker }}}]
  egress:  # to the API server: under Cilium, no ipBlock matches a node
    - ports: [{port: 443}, {port: 6443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-predictors
spec:
  podSelector: {{ $roles.predictor }}
  ingress:
    - from: [{podSelector: {{ $roles.control }}}, {podSelector: {{ $roles.predictor }}}]
      ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  podSelector:
    matchLabels: {{- include "greenroom.selector" (list . "gateway") | nindent 6 }}
  ingress:
    - ports: [{port: 50051}, {port: 8080}]
      {{- with .Values.networkPolicy.callers }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
