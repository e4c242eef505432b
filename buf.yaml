version: v2
modules:
  - path: protos
lint:
  use: [STANDARD, COMMENT_MESSAGE, COMMENT_RPC, COMMENT_SERVICE]
  # AIP standard methods return the resource itself, and a streaming method takes its unary twin's request.
  except: [RPC_REQUEST_STANDARD_NAME, RPC_REQUEST_RESPONSE_UNIQUE, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [FILE]
