"""The commands: thin fronts, each imported only when it runs."""
