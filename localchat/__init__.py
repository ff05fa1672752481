"""Run a language model on your laptop. These modules are internal: the commands and routes are the interface."""

__version__ = "0.2.0"
