"""One module or package for each offline command: a World goes in, and a record comes out."""
