"""Reading and writing files: JSON, YAML, tables and protobuf messages."""
