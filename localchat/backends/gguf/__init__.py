"""The GGUF backend. It never imports torch."""
