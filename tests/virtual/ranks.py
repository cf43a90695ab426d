"""Two ranks on a device each. Usage: python ranks.py FUNCTION"""

import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def part(rank, dtype):
    """The values are of every size, so that a sum is rounded, overflows, or is subnormal."""
    random = torch.Generator().manual_seed(rank)
    if not dtype.is_floating_point:
        return torch.randint(0, 127, (4096,), generator=random).to(dtype)
    return (torch.randn(4096, generator=random) * 2 ** torch.linspace(-26, 14.5, 4096)).to(dtype)


def same(got, wanted):
    torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=0, equal_nan=True)


def collectives(rank):
    reductions = {
        "SUM": torch.add,
        "PRODUCT": torch.mul,
        "MAX": torch.maximum,
        "MIN": torch.minimum,
    }
    for dtype in (*FLOATS, torch.int8, torch.uint8, torch.int32, torch.int64):
        for name, function in reductions.items():
            dist.all_reduce(x := part(rank, dtype).cuda(), getattr(dist.ReduceOp, name))
            same(x, function(part(0, dtype), part(1, dtype)))
    parts = [part(each, torch.float32) for each in (0, 1)]
    own, whole = parts[rank].cuda(), torch.empty(8192, device="cuda")
    dist.all_gather_into_tensor(whole, own)
    same(whole, torch.cat(parts))
    dist.reduce_scatter_tensor(half := torch.empty(2048, device="cuda"), own, dist.ReduceOp.AVG)
    same(half, ((parts[0] + parts[1]) / 2).chunk(2)[rank])
    dist.all_to_all_single(x := torch.empty_like(own), own)
    same(x, torch.cat([each.chunk(2)[rank] for each in parts]))
    dist.broadcast(x := own.clone(), 1)
    same(x, parts[1])
    dist.reduce(x := own.clone(), 1)
    same(x, parts[0] + parts[1] if rank else parts[0])
    places = list(whole.zero_().chunk(2))
    dist.gather(own, None if rank else places, 0)
    same(whole, torch.cat(parts) * (not rank))
    swap = [dist.P2POp(dist.irecv, x, 1 - rank), dist.P2POp(dist.isend, own, 1 - rank)]
    for each in dist.batch_isend_irecv(swap):
        each.wait()
    same(x, parts[1 - rank])

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(x)
    x.fill_(rank + 1)
    graph.replay()
    graph.replay()
    same(x, torch.full((4096,), 6.0))


def other_counts(rank):
    dist.all_reduce(torch.ones(4 + rank, device="cuda"))


def one_device(rank):
    dist.all_reduce(torch.ones(4, device="cuda:0"))


def main(rank, function, folder):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
    globals()[function](rank)
    dist.destroy_process_group()
    print(f"rank {rank} is done")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        mp.spawn(main, (sys.argv[1], scratch), 2)
