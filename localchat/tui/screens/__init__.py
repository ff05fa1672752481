"""The chat screen, and the dialogs that open over it."""
