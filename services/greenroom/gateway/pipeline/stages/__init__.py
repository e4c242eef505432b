"""The stages. To add one, write its `run` in a new file and list it in `registry.py`."""
