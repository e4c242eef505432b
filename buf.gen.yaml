version: v2
plugins:
  - {protoc_builtin: python, protoc_path: [python, -m, grpc_tools.protoc], out: .}
  - {local: protoc-gen-mypy, out: ., opt: quiet}
  - {local: protoc-gen-mypy_grpc, out: ., opt: quiet}
