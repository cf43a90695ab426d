"""Records which tensors of aten's ops a real GPU lets lie on the CPU. It needs expecttest."""

import multiprocessing
import sys
import warnings
from pathlib import Path


def attempts(op, args, kwargs):
    """Yields the call once for each tensor that has dimensions, with that tensor on the CPU."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def movable(value):
        return [
            t
            for t in tree_leaves(value)
            if torch.is_tensor(t) and t.is_cuda and t.dim() and t.numel()
        ]

    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    for name, value in given.items() if len(movable([args, kwargs])) > 1 else ():
        for moved in movable(value)[-1:]:
            copy = lambda t, moved=moved: t.detach().cpu() if t is moved else t.detach().clone()  # noqa: E731
            yield name, tree_map_only(torch.Tensor, copy, (args, kwargs))


def record(file, start):
    """A kernel that is given a host pointer ends this process's use of the GPU."""
    import torch
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    seen = {tuple(line.split("\t")[:2]) for line in file.read_text().splitlines()}

    class Mixing(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            own = op.namespace == "aten" and op.has_kernel_for_dispatch_key(
                torch._C.DispatchKey.CUDA
            )
            for name, (some, named) in attempts(op, args, kwargs or {}) if own else ():
                if (op.__name__, name) not in seen:
                    seen.add((op.__name__, name))
                    with file.open("a", buffering=1) as out:
                        out.write(f"{op.__name__}\t{name}\t")
                        out.flush()
                        out.write(f"{outcome(op, some, named)}\n")
            return op(*args, **kwargs or {})

    def outcome(op, args, kwargs):
        try:
            op(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError):
            return "refused"
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            sys.exit(1)
        return "accepted"

    warnings.simplefilter("ignore")
    while start.value < len(op_db):
        info = op_db[start.value]
        start.value += 1
        if torch.float32 in info.supported_dtypes("cuda") and "jiterator" not in info.name:
            learns = info.supports_autograd
            for sample in [*info.sample_inputs("cuda", torch.float32, requires_grad=learns)][:30]:
                with Mixing():
                    try:
                        results = tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))
                        sum(t.sum() for t in results if torch.is_tensor(t)).real.backward()
                    except (RuntimeError, AttributeError, AssertionError):
                        continue


def main(file):
    file.write_text("op\targument\toutcome\n")
    spawn = multiprocessing.get_context("spawn")
    start = spawn.Value("i", 0)
    while True:
        before, worker = start.value, spawn.Process(target=record, args=(file, start))
        worker.start()
        worker.join()
        if not worker.exitcode or start.value == before:
            break
        if file.read_text().endswith("\t"):
            file.write_text(f"{file.read_text()}crashes\n")
    header, *rows = file.read_text().splitlines()
    file.write_text("\n".join([header, *sorted(rows), ""]))


if __name__ == "__main__":
    main(Path(*sys.argv[1:] or [Path(__file__).with_name("sm90") / "mixing.tsv"]))
