"""Word, Excel and PowerPoint files. anydoc parses them, after what it would drop has been turned into plain runs."""
