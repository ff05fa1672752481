"""Brings chats in: `files` finds them, `parsing` reads each format, and `saving` adds what is not saved yet."""
