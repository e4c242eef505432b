"""Reading and writing model files in a folder, an S3 bucket or the Hugging Face Hub."""
