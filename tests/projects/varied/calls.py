"""Calls each function of `row_ops` once, with sizes and strides that show no fault."""

import row_ops
import torch


def made(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


for name in ("healthy_copy", "signed_overflow", "healthy_refusal", "rows_in_y", "ignores_step"):
    getattr(row_ops, name)(made(6, 24))
row_ops.unsigned_overflow(made(6, 24, dtype=torch.uint8))
row_ops.ignores_strides_in_place(made(6, 24))
row_ops.ignores_step_beside_a_wrapper(made(6, 24))
row_ops.healthy_decorated(made(2, 3, 24))
row_ops.healthy_output(made(6, 24), made(6, 24))
row_ops.IgnoresGradientStrides.apply(made(6, 24, requires_grad=True)).backward(made(6, 24))
row_ops.OverflowingLayer(200).cuda()(made(6, 200))
row_ops.overflowing_gather(made(10, 24), made(3, dtype=torch.int32))
row_ops.healthy_random(made(50))
row_ops.healthy_scale_per_tile(made(32), made(1))
row_ops.no_mask(made(64))
row_ops.takes_a_stream(made(6, 24), torch.cuda.current_stream())
row_ops.unmasked_kernel[(1,)](made(32), num_warps=1)
