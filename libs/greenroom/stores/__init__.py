"""Where bytes live: a folder, an S3 bucket or the Hugging Face Hub. Services reach them directly."""
