apiVersion: v2
name: greenroom
description: Takes a chat model from checkpoint to verdict. Needs PostgreSQL, an S3 bucket and KServe.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
