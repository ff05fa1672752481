"""Tools that a model may call: those of MCP servers, and the built-in ones. They run beside the front."""
