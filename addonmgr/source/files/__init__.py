"""Finds, reads and watches the files of a directory."""
