"""The public port of `localchat serve`."""
