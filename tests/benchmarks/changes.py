"""The campaign's changes to `kernels/`, each as an edit of the CUDA and of the CPU code."""

from typing import NamedTuple

FILES = {
    "rms_norm": "core/rms_norm.cu",
    "silu_and_mul": "core/activation.cu",
    "rotary_embedding": "core/rotary.cu",
    "low_latency_gemm": "core/low_latency_gemm.cu",
    "kv_cache_write": "core/kv_cache.cu",
    "kv_cache_read": "core/kv_cache.cu",
    "router_gemm": "moe/router_gemm.cu",
    "topk_softmax": "moe/topk_softmax.cu",
}


class Change(NamedTuple):
    kind: str
    op: str
    what: str
    # The old text, and the new. In the new, `@` stands for the old.
    cuda: tuple[str, str]
    cpu: tuple[str, str]
    # A slight fault moves the op's result by under 1%, so bf16 may hide it.
    slight: bool = False

    @property
    def is_fault(self):
        return self.kind != "harmless"

    @property
    def needs(self):
        return "fp8" if "kv_cache" in self.op else "moe" if "moe" in FILES[self.op] else "dense"

    @property
    def description(self):
        return f"{self.kind} {self.op} {self.needs} {self.what}"

    @property
    def columns(self):
        """Returns the change's op and words, as the tables show them."""
        return f"`{self.op}`", f"{self.what} (slight)" if self.slight else self.what

    def edit(self, in_cuda):
        file = FILES[self.op] if in_cuda else FILES[self.op].split("/")[0] + "/cpu.cpp"
        old, new = self.cuda if in_cuda else self.cpu
        return file, old, new.replace("@", old)


# fmt: off
# The lines that are edited, in CUDA and on the CPU.
SCALE = "1.0f / sqrtf(block_sum(squares) / width + eps)", "1.0f / std::sqrt(dot(row, row, width) / width + float(eps))"
NORMED = "float(x[i]) * scale", "float(row[i]) * scale"
SILU = "gate / (1.0f + expf(-gate))", "gate / (1.0f + std::exp(-gate))"
POSITION = "positions[blockIdx.x]", "in<int64_t>(positions)[token]"
PAIR = "a = float(x[at]), b = float(x[at + half])", "a = float(head[i]), b = float(head[half + i])"
TURN = ("b * cos[i] + a * sin[i]",) * 2
STORED = "float(x[blockIdx.x * width + i]) / scale", "float(row[i]) / float(scale)"
READ = "float(cache[slot * width + i]) * scale", "float(row[i]) * float(scale)"
GEMM = "T(sum)", "gemm_cpu<decltype(tag), decltype(tag)>(x, weight, result);"
ROUTER = "y[blockIdx.x] = sum", "gemm_cpu<decltype(tag), float>(x, weight, result);"
SHARE = "weights[rank] /= total", "weight(rank) / total"
EACH = "@ for (int64_t i = 0; i < result.numel(); ++i) {}; "


def change(kind, op, what, lines, cuda, cpu=None, slight=False):
    return Change(kind, op, what, (lines[0], cuda), (lines[1], cpu or cuda), slight)


def each(kind, expression):
    """Rewrites every element `y` of a CPU GEMM's result."""
    return EACH.format(f"{{ auto& y = out<{kind}>(result)[i]; y = {expression}; }}")


NORM, ACT, ROPE, MATMUL, WRITE, LOAD, LOGITS, TOPK = FILES
CHANGES = [
    change("scale", NORM, "1% too large", SCALE, "1.01f * @"),
    change("scale", NORM, "0.1% too large", SCALE, "1.001f * @", slight=True),
    change("scale", ACT, "1% too small", SILU, "0.99f * @"),
    change("scale", ACT, "0.3% too large", SILU, "1.003f * @", slight=True),
    change("scale", ROPE, "half of each head 1% too large", TURN, "1.01f * (@)"),
    change("eps", NORM, "eps divided by 1,000", (" + eps", " + float(eps)"), "@ / 1000", slight=True),
    change("eps", NORM, "eps times 100", (" + eps", " + float(eps)"), "@ * 100"),
    change("eps", NORM, "eps outside the root", SCALE, "1.0f / (sqrtf(block_sum(squares) / width) + eps)", "1.0f / (std::sqrt(dot(row, row, width) / width) + float(eps))", slight=True),
    change("tail", NORM, "the sum drops its last 8", ("i < width; i += kThreads) squares", "dot(row, row, width)"), "i < width - 8; i += kThreads) squares", "dot(row, row, width - 8)", slight=True),
    change("tail", ACT, "the last column is zero", SILU, "(index % width < width - 1) * @", "(i < width - 1) * @"),
    change("tail", ACT, "a partial tile of 16 tokens is zero", SILU, "(count / width < 16 || index / width < count / width / 16 * 16) * @", "(tokens < 16 || token < tokens / 16 * 16) * @"),
    change("tail", ROPE, "the last head's second half is not turned", TURN, "pair / half == heads - 1 ? b : @", "h == heads - 1 ? b : @"),
    change("position", ROPE, "all positions are one too high", POSITION, "@ + 1"),
    change("position", ROPE, "positions wrap at 128", POSITION, "@ % 128"),
    change("position", ROPE, "the slowest pair turns backwards", TURN, "b * cos[i] + (i == half - 1 ? -a : a) * sin[i]", slight=True),
    change("decode", MATMUL, "1% too large", GEMM, "T(1.01f * sum)", each("decltype(tag)", "float(y) * 1.01f")),
    change("decode", MATMUL, "the last column is zero", GEMM, "T(column < n - 1 ? sum : 0.0f)", each("decltype(tag)", "float(y) * ((i + 1) % weight.size(0) > 0)")),
    change("decode", NORM, "1% too small for one token", SCALE, "(gridDim.x == 1 ? 0.99f : 1.0f) * @", "(tokens == 1 ? 0.99f : 1.0f) * @"),
    change("decode", ROPE, "one position behind for one token", POSITION, "@ - (gridDim.x == 1)", "@ - (tokens == 1)"),
    change("fp8 scale", WRITE, "5% off", STORED, "@ / 1.05f"),
    change("fp8 scale", WRITE, "1% off", STORED, "@ * 1.01f"),
    change("fp8 scale", LOAD, "1% off", READ, "@ * 1.01f"),
    change("fp8 scale", LOAD, "the scale is ignored", READ, "float(cache[slot * width + i])", "float(row[i])"),
    change("routing", LOGITS, "1% too large", ROUTER, "@ * 1.01f", each("float", "y * 1.01f")),
    change("routing", TOPK, "shares 1% too small", SHARE, "@ / 0.99f", "@ * 0.99f"),
    change("routing", TOPK, "the last expert is never picked", ("expert < experts; expert += kWarp) {\n      const float logit", "order.end(), [&]"), "expert < experts - 1; expert += kWarp) {\n      const float logit", "order.end() - 1, [&]"),
    change("routing", TOPK, "two ranks swap experts, and not shares", ("indices[rank] = best_index", "indices[rank] = order[rank]"), "indices[rank < 2 ? 1 - rank : rank] = best_index", "indices[rank] = order[rank < 2 ? 1 - rank : rank]"),
    change("harmless", NORM, "sums in another order", ("squares += float(x[i]) * float(x[i])", "dot(row, row, width)"), "squares += float(x[width - 1 - i]) * float(x[width - 1 - i])", "(dot(row, row, 7) + dot(row + 7, row + 7, width - 7))"),
    change("harmless", NORM, "a fast reciprocal root", SCALE, "rsqrtf(block_sum(squares) / width + eps)", "std::pow(dot(row, row, width) / width + float(eps), -0.5f)"),
    change("harmless", NORM, "rounds before the weight", NORMED, "float(T(@))"),
    change("harmless", NORM, "rounds its scale", SCALE, "float(T(@))"),
    change("harmless", ACT, "a fast exponential", SILU, "__fdividef(gate, 1.0f + __expf(-gate))", "gate / (1.0f + std::exp2(-gate * 1.44269504f))"),
    change("harmless", ACT, "rounds before the product", SILU, "float(T(@))"),
    change("harmless", ROPE, "rounds its table and products", TURN, "float(T(b * float(T(cos[i])))) + float(T(a * float(T(sin[i]))))"),
    change("harmless", ROPE, "computes in fp64", PAIR, "a_ = 0; const double @"),
    change("harmless", MATMUL, "another last bit", GEMM, "T(sum / 3.0f * 3.0f)", each("decltype(tag)", "float(y) / 3.0f * 3.0f")),
    change("harmless", WRITE, "multiplies by the reciprocal", STORED, "float(x[blockIdx.x * width + i]) * (1.0f / scale)", "float(row[i]) * (1.0f / float(scale))"),
    change("harmless", WRITE, "rounds twice", STORED, "float(T(@))"),
    change("harmless", LOGITS, "rounds its logits", ROUTER, "y[blockIdx.x] = float(T(sum))", each("float", "float(decltype(tag)(y))")),
    change("harmless", TOPK, "divides in fp64", SHARE, "weights[rank] *= 1.0 / total", "weight(rank) * (1.0 / total)"),
]
