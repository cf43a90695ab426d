"""pip install atheris; python tests/fuzz.py {library,wheel,cubin,text,ptx} CORPUS_DIR [-max_total_time=60]"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kernelgate"]):
    import readers

folder = Path(tempfile.mkdtemp())
reader = {
    "library": lambda data: readers.read_file(data, folder / "a.so"),
    "wheel": lambda data: readers.read_file(data, folder / "a-1-py3-none-any.whl"),
    "cubin": readers.read_cubin_bytes,
    "text": readers.read_text,
    "ptx": readers.read_ptx_bytes,
}[sys.argv.pop(1)]
atheris.Setup(sys.argv, reader)
atheris.Fuzz()
