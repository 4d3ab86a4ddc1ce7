"""Users' table files, from bytes to cells of text, and from those to numbers, dates and categories."""
