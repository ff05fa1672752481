"""torch and GGUF behind one small interface."""
