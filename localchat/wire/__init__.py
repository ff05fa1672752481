"""Each API format, to and from `messages`. These modules only translate, and do no I/O."""
