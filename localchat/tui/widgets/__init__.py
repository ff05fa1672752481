"""Widgets show what they are given and post what the user does. They neither save nor call the engine."""
