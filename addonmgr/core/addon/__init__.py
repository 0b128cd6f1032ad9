"""An addon as a whole: its status, hooks, history and version."""
