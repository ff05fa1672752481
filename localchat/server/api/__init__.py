"""The API server of `localchat serve`."""
