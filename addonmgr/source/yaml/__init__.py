"""From bytes to documents and objects, read as kubectl reads them."""
