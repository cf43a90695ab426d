import os
import subprocess

import plain


def test_library():
    assert plain.successor(1) == 2


def test_program():
    subprocess.run([plain.HERE / "check"], check=True)


def test_shipped_fatbin():
    target = os.environ["KERNELGATE_TARGET"]
    assert plain.arch_of(plain.HERE / "shipped.fatbin") == int(target[2:]) * 10
