"""Files, folders and stdin, as text."""
