"""Serves one loaded model, and answers each request with the best of N replies. Start at `model.Model.reply`."""
