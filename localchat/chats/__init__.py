"""Saved chats: the SQLite store, its search, and import and export."""
