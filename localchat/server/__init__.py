"""The per-user service: the pool of workers, the private port and the public one."""
