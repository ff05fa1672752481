"""Our own CPU kernels, under both backends. The C is in `src`, and is compiled when localchat is installed."""
