"""The per-user service: the pool of workers, its private port, and the API server."""
