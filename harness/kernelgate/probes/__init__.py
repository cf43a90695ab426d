"""Programs that run in a child process. They alone import torch, lm-eval and the subject."""
