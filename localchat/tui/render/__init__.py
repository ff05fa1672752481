"""Text to screen lines. Nothing here is a widget, and nothing here parses markup."""
