"""From messages to a prompt that fits, and from tokens to a reply. Pure: no tensors, no I/O."""
