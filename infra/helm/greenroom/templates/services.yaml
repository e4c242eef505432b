{{/* The services find one another through the database. These two are for callers that have none. */ -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  type: {{ .Values.gateway.serviceType }}
  selector: {{- include "greenroom.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-scorer
spec:
  clusterIP: None
  selector: {{- include "greenroom.selector" (list . "scorer") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
