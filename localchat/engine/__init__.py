"""The worker process: one model, one generation loop."""
