from ._ops import ops

fill, square = ops.fill, ops.square
