"""Run pchwatch without root's power to read everything."""

import os
import subprocess
import sys

NOBODY = 65534

# The interpreter and the checkout may lie where that user cannot read, so import first.
_DROP_THEN_RUN = f"""
import importlib, os, pkgutil, sys
import encodings.utf_8_sig, hashlib, locale, psutil, shutil, tomllib, xxhash
import pchwatch.cli
for module in pkgutil.walk_packages(pchwatch.__path__, "pchwatch."):
    if not module.name.endswith(("__main__", "buildbot")):
        importlib.import_module(module.name)
if os.geteuid() == 0:
    os.setgroups([])
    os.setgid({NOBODY})
    os.setuid({NOBODY})
sys.exit(pchwatch.cli.main())
"""


def as_nobody(*args):
    """The exit status and all the output. Only root is changed to another user."""
    done = subprocess.run(
        [sys.executable, "-c", _DROP_THEN_RUN, *map(str, args)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
    )
    assert "Traceback" not in done.stdout, done.stdout
    return done.returncode, done.stdout


def give_to_nobody(directory):
    for path in (directory, *directory.rglob("*")):
        os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
