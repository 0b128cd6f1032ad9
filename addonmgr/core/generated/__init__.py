"""What a chart makes up at each rendering, such as a password, and how an earlier one is kept."""
