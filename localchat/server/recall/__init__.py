"""Recall by meaning: the recall model's worker, and the embedding that it does in the background."""
