"""The stages that take a submission from its source to a deployment, and the workflows that run them."""
