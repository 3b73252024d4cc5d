"""What is stored about each page, alone and as a table of all."""
