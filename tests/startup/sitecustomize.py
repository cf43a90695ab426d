"""Makes each Python that a test starts collect garbage rarely, and not at all at its exit.

That takes a third off `import torch`, which the tests do hundreds of times. A fork server cannot
serve these processes, since the virtual GPU is preloaded into each and hooks torch as it loads.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
