# The mesh on one machine, as it is on a cluster: a container for each service, PostgreSQL, S3 and traces.
# It computes on the CPU. Make its two secrets once, since the volumes keep the password:
#   printf 'GREENROOM_ADMIN_TOKEN=%s\nSTORAGE_PASSWORD=%s\n' $(openssl rand -hex 32) $(openssl rand -hex 16) > infra/.env
#   docker compose -f infra/compose.yaml up --build
#   . infra/.env; GREENROOM_ADDRESS=127.0.0.1:50051 GREENROOM_TOKEN=$GREENROOM_ADMIN_TOKEN greenroom ls
# The web app is at http://127.0.0.1:8080, Jaeger at port 16686, and Prometheus at 9090.
name: greenroom

x-service: &service
  image: greenroom
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  shm_size: 1gb
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}
  environment:
    GREENROOM_ADMIN_TOKEN: ${GREENROOM_ADMIN_TOKEN:?make one with openssl rand -hex 32}
    GREENROOM_DATABASE: postgresql://greenroom:${STORAGE_PASSWORD:?make one with openssl rand -hex 16}@postgres/greenroom
    GREENROOM_STORE: s3://greenroom/store
    GREENROOM_S3_ENDPOINT: http://s3:9000
    AWS_ACCESS_KEY_ID: greenroom
    AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD}
    HF_TOKEN: ${HF_TOKEN:-}
    GREENROOM_HOST: 0.0.0.0
    GREENROOM_PLAINTEXT: "true"  # its ports are published on loopback only
    GREENROOM_MACHINE: compose  # the containers share one machine's cores, and so one budget
    GREENROOM_GRPC_PORT: "50051"
    GREENROOM_HTTP_PORT: "8080"
    GREENROOM_METRICS_PORT: "9464"
    GREENROOM_MAX_ATTEMPTS: "8"
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://collector:4317

services:
  gateway:
    <<: *service
    build: {context: .., dockerfile: infra/Dockerfile, target: cpu}
    command: [serve, gateway]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
  storage: {<<: *service, command: [serve, storage]}
  quantizer: {<<: *service, command: [serve, quantizer]}
  deployer: {<<: *service, command: [serve, deployer]}
  stress-checker: {<<: *service, command: [serve, stress-checker]}
  scorer: {<<: *service, command: [serve, scorer]}
  trainer: {<<: *service, command: [serve, trainer]}

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment: {POSTGRES_USER: greenroom, POSTGRES_PASSWORD: "${STORAGE_PASSWORD}"}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, greenroom], interval: 2s, retries: 30}
  s3:
    image: ${S3_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    restart: unless-stopped
    command: [server, /data]
    environment: {MINIO_ROOT_USER: greenroom, MINIO_ROOT_PASSWORD: "${STORAGE_PASSWORD}"}
    volumes: ["s3:/data"]
    healthcheck: {test: [CMD, mc, ready, local], interval: 2s, retries: 30}
  bucket:
    image: ${S3_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    entrypoint: [mc, mb, --ignore-existing, s3/greenroom]
    environment: {MC_HOST_s3: "http://greenroom:${STORAGE_PASSWORD}@s3:9000"}
    depends_on:
      s3: {condition: service_healthy}

  collector:
    image: otel/opentelemetry-collector:0.135.0
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
    ports: ["127.0.0.1:9090:9090"]

volumes:
  postgres:
  s3:
