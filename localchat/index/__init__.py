"""Named indexes: the passages of folders or of all chats, with their words and vectors, on disk."""
