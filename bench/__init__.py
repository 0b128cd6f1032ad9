import os

# On a node, the commands under measurement would read the real service's settings.
os.environ["ADDONMGR_SETTINGS_FILE"] = ""
