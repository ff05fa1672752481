"""`localchat bench`: the same work, timed on our engine and on another server."""
