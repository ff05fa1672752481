"""Speculative decoding: cheap sources draft the next tokens, and the model checks them all in one step."""
