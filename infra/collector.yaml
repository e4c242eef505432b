receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 400}
  batch: {}

exporters:
  otlp: {endpoint: "jaeger:4317", tls: {insecure: true}}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlp]}
