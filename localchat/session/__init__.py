"""A chat and its turns, for every front. It blocks, and imports no asyncio, which would slow the start of `ask`."""
