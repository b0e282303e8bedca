"""Files as they come: archives, encodings, and the text formats."""
