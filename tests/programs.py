"""For tests that run a program which a machine may lack."""

import shutil

import pytest


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"Not on the path: {', '.join(missing)}.")
