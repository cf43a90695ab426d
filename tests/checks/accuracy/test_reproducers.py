import io

import pytest
import torch

from kernelgate.probes.accuracy import reproducers


def stored(*args, **kwargs):
    """Returns the size of the saved inputs, and the inputs as they are read back."""
    file = io.BytesIO()
    torch.save(reproducers.pack((args, kwargs)), file)
    packed = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    return file.tell(), *reproducers.unpack(packed, "cpu")


def test_a_large_cache_with_few_used_rows_is_stored_whole_in_a_small_file():
    cache = torch.full((2**16, 576), -3.0, dtype=torch.bfloat16)
    cache[[7, 60_000]] = torch.randn(2, 576).bfloat16()
    assert cache.nbytes > reproducers.MAX_BYTES
    size, (found,), _ = stored(cache)
    assert (size < 300_000, torch.equal(found, cache)) == (True, True)


def test_views_keep_their_strides_their_surroundings_and_their_shared_storage():
    whole = torch.randn(5, 777)
    left, right = whole[1:, :3], whole.view(torch.uint8).T
    _, (a, (b, number), again, empty), named = stored(
        left, (right, 3), left, torch.empty(0), dtype=torch.bfloat16
    )
    assert (number, empty.shape, named) == (3, (0,), {"dtype": torch.bfloat16})
    assert (a is again, a.stride(), torch.equal(b, right)) == (True, left.stride(), True)
    assert torch.equal(a.as_strided(whole.shape, whole.stride(), 0), whole)
    assert a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


@pytest.mark.parametrize(("rows", "fits"), [(1, True), (8, False)])
def test_past_the_limit_only_the_tensor_itself_is_stored_or_else_nothing(monkeypatch, rows, fits):
    monkeypatch.setattr(reproducers, "MAX_BYTES", 2**14)
    part = torch.randn(8, 2048)[-rows:]
    assert bool(reproducers.pack(((part,), {}))) == fits
    assert not fits or torch.equal(stored(part)[1][0], part)
