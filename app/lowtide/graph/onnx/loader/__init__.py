"""From a file to a checked model in normal form. `files.load_model` takes these steps."""
