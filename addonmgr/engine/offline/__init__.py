"""What a directory asks for, and how two of them differ, with no cluster."""
