"""What addonmgr.yaml and the vars file say, and what that does to an object."""
