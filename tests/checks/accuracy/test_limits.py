"""The statistics, and what the comparison of tensors takes for harmless."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kernelgate.checks.accuracy import answers, scores
from kernelgate.checks.accuracy.comparison import judge
from kernelgate.checks.accuracy.op_errors import phases
from kernelgate.config.accuracy import Case
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import InputError
from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.accuracy.error_stats import worst
from kernelgate.probes.accuracy.op_comparison import OpComparer
from kernelgate.probes.accuracy.tensors import Trial, tensors
from kernelgate.probes.ipc.messages import Measured, Reference
from kernelgate.report.model import Score


@given(st.integers(1, 1319).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_the_interval_and_the_paired_test_agree_with_scipy(pair):
    right, asked = pair
    assert scores.interval(right, asked) == pytest.approx(
        tuple(stats.binomtest(right, asked).proportion_ci()), abs=1e-6
    )
    assert scores.paired_chance(asked - right, right) == pytest.approx(
        stats.binom.cdf(right, asked, 0.5)
    )


def test_the_least_that_fails():
    assert [scores.fewest_losses(gained) for gained in (0, 1, 5)] == [7, 10, 17]
    failing = scores.highest_failing(250, 0.75, None)
    assert stats.binom.cdf(failing, 250, 0.75) <= 0.01 < stats.binom.cdf(failing + 1, 250, 0.75)
    assert [scores.highest_failing(100, 0.5, 0.1), scores.highest_failing(8, 1, None)] == [39, 7]
    assert scores.highest_failing(250, 0.014, 0.08) is scores.highest_failing(9, 0, None) is None


def test_a_gate_that_cannot_fail_warns_and_built_in_problems_meet_no_expected_score():
    measured = [Score("gsm8k", "m", value=0, questions=4, right="0000")]
    gate = answers.Gate({("gsm8k", "m"): 0.014}, is_only_gate=False)
    assert [f.code for f in answers.grade("a", "", measured, gate)[1]] == ["gate-cannot-fail"]
    assert answers.grade("a", "", measured, gate, built_in=True)[1][0].unchecked


@pytest.mark.parametrize(
    ("routes", "spoilt", "departs"), [(False, 1, True), (True, 1, False), (True, 2, True)]
)
def test_one_question_that_takes_another_expert_is_no_fault(routes, spoilt, departs):
    kl = [[1e-3 if number < spoilt else 1e-12] * 9 for number in range(4)]
    assert [p.departs for p in phases(kl, [[0] * 9] * 4, [4] * 4, routes)] == [departs] * 2


def rounded_twice(chance, questions):
    """Two runs' KL at each token. As in a real model, a few tokens hold most of it."""
    touchy = [[5e-4 * chance.gammavariate(0.4, 1) for _ in range(100)] for _ in range(questions)]
    return [[[t * chance.gammavariate(1, 1) for t in q] for q in touchy] for _ in range(2)]


@pytest.mark.parametrize("questions", [2, 8])
def test_the_few_decoded_tokens_raise_no_false_alarm_when_their_noise_is_low(questions):
    chance = random.Random(0)
    for _ in range(300):
        found = phases(*rounded_twice(chance, questions), [4] * questions, routes=False)
        assert [phase.departs for phase in found] == [False, False]


@pytest.mark.parametrize(
    ("in_prefill", "in_decode", "departs"), [(3, 1, [True, False]), (1, 40, [False, True])]
)
def test_a_kl_well_over_the_noise_departs_in_its_phase(in_prefill, in_decode, departs):
    chance, times = random.Random(0), [in_prefill] * 96 + [in_decode] * 4
    for _ in range(50):
        kl, noise = rounded_twice(chance, 8)
        kl = [[value * n for value, n in zip(q, times, strict=True)] for q in kl]
        assert [phase.departs for phase in phases(kl, noise, [4] * 8, routes=False)] == departs


def excess(op, reference, *args, dtype="bf16"):
    comparison = Trial((args, {}), range(len(tensors(args))), dtype)
    outputs = comparison.error_stats(op(*args), reference)
    return worst(measure for stats in outputs for measure in stats.measures(dtype)).excess


@pytest.fixture
def x():
    return torch.randn(200, 32, generator=torch.Generator().manual_seed(0)).bfloat16()


def test_ties_may_fall_either_way(x):
    def best(x):
        return x.topk(4).indices

    coarse = (x * 4).round()
    assert (
        excess(lambda x: 31 - x.flip(-1).argsort(descending=True, stable=True)[:, :4], best, coarse)
        < 1
    )
    assert excess(lambda x: best(x[:, :-8]), best, x) > 1


def test_a_write_is_judged_on_its_own_rows_and_scratch_memory_is_not(x):
    def write(factor, scribble):
        def op(x, cache, scratch):
            cache[:200] = x * factor
            scratch += scribble

        return op

    for factor, departs in ((1, False), (1.01, True)):
        cache = torch.full((20_000, 32), torch.nan)
        assert (excess(write(factor, 1), write(1, 0), x, cache, torch.zeros(3)) > 1) == departs


def test_only_an_infinity_that_the_reference_lacks_is_a_fault(x):
    def masked(x):
        return x.masked_fill(x > 1, -torch.inf)

    assert excess(masked, masked, x) < 1 < excess(masked, torch.clone, x)


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        ("torch:neg", ""),
        (f"{__name__}:negates_only_bf16", "it raises TypeError: torch.float32"),
        (f"{__name__}:reads_bits", "it returns other shapes"),
    ],
)
def test_a_reference_that_cannot_run_in_fp32_is_noted_with_its_cause(
    monkeypatch, x, reference, why
):
    # `Calls` patches torch's classes and the function, which monkeypatch restores after the test.
    for kind in (type(torch.ops.aten.neg), type(torch.ops.aten.neg.default)):
        monkeypatch.setattr(kind, "__call__", kind.__call__)
    monkeypatch.setitem(globals(), "negates", negates)
    calls = Calls([f"{__name__}.negates"])
    calls.wrap_functions()
    comparer = OpComparer(calls, {f"{__name__}.negates": reference}, "bf16", None)
    with comparer.over(torch.nn.Module()):
        negates(x)
    comparer.add_up()
    measured = Measured([[0.0]], {}, list(comparer.op_stats.items()), comparer.refusals, {})
    case, noise = Case("bf16", "bf16", "auto"), Reference([0], [[0.0]], [])
    judged = judge(None, case, noise, measured, routes=False, is_emulated=False)
    assert "1 op within limits" in judged.summary
    noted = [(each.code, each.severity, why in each.message) for each in judged.findings]
    assert noted == ([("op-not-compared", "note", True)] if why else [])


def negates(x):
    return -x


def negates_only_bf16(x):
    if x.dtype != torch.bfloat16:
        raise TypeError(x.dtype)
    return -x


def reads_bits(x):
    return -x.view(torch.bfloat16)


def test_one_huge_row_hides_no_other(x):
    x[0] *= 1e4
    assert excess(lambda x: torch.cat([x[:1], x[1:] * 1.01]), torch.clone, x) > 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("limit = 2", "patch is missing"),
        ('patch = "a:b"\nkv-cache-dtypes = "fp8_e5m3"', "Did you mean fp8_e5m2"),
        ('patch = "a:b"\nexpected = 34', "from 0 to 1"),
        ('scenario = "chat"', "no .*scenario.* with a server"),
        ('backend = "hf"\nreference = "a:b"', "reference means nothing beside an engine"),
        ('[[accuracy.variant]]\nbacken = "hf"', r"variant\[1\].backen .* Did you mean backend"),
        ('patch = "a:b"\nreference-model = "c"', 'reference-model needs backend = "vllm"'),
        ('backend = "hf"\ncompare = 2', 'compare needs backend = "vllm"'),
        ('patch = "a:b"\nattention-backends = ["X"]', 'attention-backends needs backend = "vllm"'),
        ('backend = "vllm"\ncompare = 2\nkv-cache-dtypes = ["nvfp4"]', "cannot round .* nvfp4"),
        ('backend = "vllm"\ncompare = 0\nop-references = "a"', "engine with no `compare`"),
    ],
)
def test_a_wrong_table_is_refused(shop, text, said):
    with pytest.raises(InputError, match=said):
        load_matrix(shop.write("m.toml", f"[accuracy]\n{text}"))


def test_variants_take_the_tables_keys_and_have_names_of_their_own(shop):
    text = '[accuracy]\nbackend = "vllm"\nexpected = "75%"\nenv.A = 1\n[[accuracy.variant]]\nenv = [{}, { B = 0 }]'
    first, second = load_matrix(shop.write("m.toml", text)).accuracy.evaluations
    assert (first.name, second.name, second.env) == (
        "vllm [A=1]",
        "vllm [A=1 B=0]",
        {"A": "1", "B": "0"},
    )
    assert list(second.expected.values()) == [0.75]
