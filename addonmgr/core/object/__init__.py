"""One object: what is asked for, what is there, and what to do about it."""
