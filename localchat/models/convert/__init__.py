"""Safetensors to GGUF, without torch."""
