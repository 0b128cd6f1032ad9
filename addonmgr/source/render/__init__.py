"""The sources that need a program. They are imported only when a directory uses one."""
