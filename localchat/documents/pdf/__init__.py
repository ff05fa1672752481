"""PDF files. PDFium finds the characters, and their places tell scripts, tables and the labels of form fields."""
