"""Decrypts what SOPS encrypted, through pipes."""

import os
from pathlib import Path

from addonmgr.source.interface import Failed
from addonmgr.source.render import program
from addonmgr.source.yaml.encrypted import sops_format

_NO_KEY = 128
_KEY_FILE = "SOPS_AGE_KEY_FILE"


def plaintext(data: bytes, file: str) -> bytes:
    """The data itself, unless it is encrypted. Raises Failed."""
    if not (kind := sops_format(data, file)):
        return data
    env = program.inherited("SOPS_AGE_KEY", "HOME", "XDG_CONFIG_HOME", "GNUPGHOME", "PATH")
    if key_file := os.environ.get(_KEY_FILE):
        env[_KEY_FILE] = os.path.abspath(key_file)
    arguments = [f"--config={os.devnull}", "--decrypt", f"--input-type={kind}", f"--output-type={kind}"]
    try:
        return program.run("sops", [*arguments, "/dev/stdin"], Path("/"), env, data)
    except program.Missing as error:
        raise Failed(f"it is encrypted with SOPS, and {error}", file, retry=True, locked=True) from None
    except program.Exited as error:
        if error.code == _NO_KEY:
            cause = f"no key in {key_file} opens it" if key_file else "there is no key for it"
            message = (
                f"it is encrypted with SOPS, and {cause}: set {_KEY_FILE} to a readable file with its key"
            )
            raise Failed(message, file, retry=True, locked=True) from None
        # A value that sops cannot decrypt is quoted, and one that was typed in by hand is plaintext.
        cause = "its MAC does not match" if "MAC mismatch" in error.said else f"status {error.code}"
        message = (
            f"it is encrypted, and sops cannot decrypt it ({cause}): restore it, and edit it only with sops"
        )
        raise Failed(message, file) from None
