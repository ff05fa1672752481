"""From a name to weights on disk that fit this machine."""
