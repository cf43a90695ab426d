"""Public projects from PyPI, each with the lines that are added to the matrix file of `init`."""

import json
from dataclasses import dataclass, field
from pathlib import Path

CASES = Path(__file__).with_name("cases")
# Each fault is for this target alone.
FAULTY_TARGET = "sm121"
# Some projects pass -std=c++17, which the headers of the tests' own torch refuse.
FOR_CXX_17 = "2.11.0"


@dataclass(frozen=True)
class Fault:
    """A line of a kernel, and a statement that goes before it on `FAULTY_TARGET`."""

    file: str
    line: str
    statement: str
    # A regular expression for the tests that run the kernel.
    tests: str

    def plant(self, project):
        file = project / self.file
        lines = file.read_text().splitlines(keepends=True)
        at = next(at for at, line in enumerate(lines) if line.strip().startswith(self.line))
        if file.suffix == ".py":
            indent = lines[at].removesuffix(lines[at].lstrip())
            condition = f"{indent}if tl.target_info.cuda_capability_geq(12, 0):"
            lines.insert(at, f"{condition}\n{indent}    {self.statement}\n")
        else:
            lines.insert(at, f"#if __CUDA_ARCH__ >= 1200\n{self.statement}\n#endif\n")
        file.write_text("".join(lines))


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    other_target: str
    fault: Fault
    # The torch to run on, if the project does not build with that of the tests.
    torch: str = ""
    # The lines that are added to the matrix file.
    lines: tuple[str, ...] = ()
    # The options of `seeded_sample` that say which tests the sample is drawn from.
    population: tuple[str, ...] = ()
    # The sample's size, which is larger where tests skip themselves as they run.
    sample: int = 100
    # The project's own faults. Each key is a regular expression for a finding's message, or for a
    # failed test's name, and each value is the explanation.
    true_faults: dict[str, str] = field(default_factory=dict)

    @property
    def targets(self):
        return self.other_target, FAULTY_TARGET


def running(cases):
    """Returns the line that runs one of our files, for a project that ships no kernel tests."""
    command = ["python", "-m", "pytest", "-q", str(CASES / cases)]
    return f"launch.command = {json.dumps(command)}"


PROJECTS = (
    Project(
        "liger-kernel",
        "0.8.5",
        "sm90",
        Fault("src/liger_kernel/ops/geglu.py", "c_row = geglu_a", "geglu_a *= 1.5", "test_geglu"),
        # The other folders train whole models, or need the CuTe DSL or cuTile.
        population=("--files=/test/(transformers|chunked_loss|ops|triton)/",),
        sample=120,
        true_faults={
            r"_moe_router_histogram_kernel": "The kernel zeroes its counters and then adds to them "
            "from other threads, with no barrier between.",
            r"instance_for_glm4v_moe": "It imports a class that transformers no longer has.",
        },
    ),
    # fla-core is the part of flash-linear-attention that has the kernels.
    Project(
        "fla-core",
        "0.6.2",
        "sm100",
        Fault("fla/ops/hgrn/fused_recurrent.py", "b_h = exp(b_g)", "b_x *= 1.5", "hgrn.*recurrent"),
        lines=(running("fla_cases.py"),),
    ),
    Project(
        "gsplat",
        "1.5.3",
        "sm90",
        Fault(
            "gsplat/cuda/csrc/SphericalHarmonicsCUDA.cu",
            "colors[c] = result;",
            "result *= 1.5f;",
            "test_sh",
        ),
        torch=FOR_CXX_17,
        # pytest 9 refuses a fixture of its tests that has a mark.
        lines=('launch.requires = ["pytest<9", "nerfacc"]',),
        population=("-pgsplat_scene",),
        true_faults={
            r"rasterize_to_pixels_2dgs_bwd_kernel.*no order": "`v_densify` is stored with no atomic, "
            "from a sum that other threads are still adding to.",
            r"rasterize_to_pixels_.dgs_bwd_kernel.*shuffles from a lane": "With tiles of 4 by 4 pixels, "
            "a block has 16 threads, and its sums over a warp read 16 lanes that do not exist.",
            r"test_projection_2dgs": "The test's points are not seeded, and some lie near the "
            "camera's plane. On an H200 it fails for 16 of 200 seeds.",
        },
    ),
    Project(
        "mamba-ssm",
        "2.3.2.post1",
        "sm90",
        Fault(
            "csrc/selective_scan/selective_scan_fwd_kernel.cuh",
            "out_vals[r][i] += thread_data[i].y * C_val;",
            "out_vals[r][i] += 1.f;",
            "selective_scan.*forward.*float32",
        ),
        torch=FOR_CXX_17,
        lines=(running("mamba_cases.py"),),
    ),
    Project(
        "torch-scatter",
        "2.1.2",
        "sm100",
        Fault(
            "csrc/cuda/segment_csr_cuda.cu",
            "scalar_t val = Reducer",
            "row_start += 1;",
            r"segment_csr\[sum.*,\)",
        ),
        lines=(running("scatter_cases.py"),),
        true_faults={
            r"_arg_(broadcast_)?kernel": "Where a minimum or maximum ties, each of the tied threads "
            "writes its own index to one place, so the index differs from run to run.",
            r"test_segment_coo\[mean-torch.int": "The mean of integers is rounded down on a GPU, "
            "and towards zero on the CPU.",
        },
    ),
    Project(
        "xformers",
        "0.0.35",
        "sm90",
        Fault("xformers/ops/_triton/rmsnorm_kernels.py", "rstd = ", "_mean *= 2", "rmsnorm.*forw"),
        # The other files test no kernel of xformers's, or need modules that the package lacks.
        population=(
            "--files=test_(sparsity24|rmsnorm|rope_padded|indexing|tiled_matmul|triton_varargs)",
            # A quarter of the rotary tests take 12 GB or more.
            "--without=18300-4098",
            "--import-mode=importlib",
            "-pxformers_utils",
        ),
    ),
    Project(
        "flash-attn",
        "2.8.3.post2",
        "sm90",
        Fault(
            "csrc/flash_attn/src/softmax.h",
            "float scale = !Is_dropout",
            "inv_sum *= 1.5f;",
            "test_flash_attn_output.*dtype0",
        ),
        torch=FOR_CXX_17,
        # The project's own switches leave out three features, which would multiply its kernels.
        lines=(
            'build.launchable = "*_hdim64_fp16_*"',
            'build.env.NVCC_APPEND_FLAGS = "-DFLASHATTENTION_DISABLE_ALIBI '
            '-DFLASHATTENTION_DISABLE_LOCAL -DFLASHATTENTION_DISABLE_SOFTCAP"',
        ),
        population=(
            "--files=test_flash_attn.py",
            *("--where=d=64", "--where=dtype=torch.float16"),
            *("--where=alibi=False", "--where=local=False", "--where=softcap=0.0"),
            *("--most=seqlen=256", "--most=seqlen_q=256", "--most=seqlen_k=256"),
            # Each of these repeats a large batch hundreds of times.
            "--without=race_condition",
        ),
        sample=190,
        true_faults={
            r"splitkv_combine_kernel.*past its end": "Each block stores eight log-sum-exps with no "
            "check of bounds, so the last block overruns unless the rows are a multiple of eight.",
        },
    ),
    Project(
        "flashinfer-python",
        "0.7.8.post1",
        "sm100",
        Fault(
            "include/flashinfer/activation.cuh",
            "out_vec[i] = Activation",
            "y_vec[i] *= 1.5f;",
            "test_activation.*silu",
        ),
        lines=(running("flashinfer_cases.py"), 'launch.env.FLASHINFER_USE_CUDA_NORM = "1"'),
    ),
    Project(
        "llama-cpp-python",
        "0.3.36",
        "sm90",
        Fault(
            "vendor/llama.cpp/ggml/src/ggml-cuda/binbcast.cu",
            "dst_row[i0] = ggml_cuda_cast<dst_t>(result);",
            "result *= 1.5f;",
            r"test_op\[ADD\(type=f32",
        ),
        lines=(
            running("llama_cases.py"),
            'build.config-settings."cmake.define.LLAVA_BUILD" = "OFF"',
        ),
        true_faults={
            r"flash_attn_ext_vec<64,.*`KQ`": "With a head size of 64, lanes 16 to 31 write zeros "
            "where lanes 0 and 8 then write the query's scales, with no __syncwarp between.",
            r"flash_attn_ext_f16<.*`tile_Q`|hsk=192,hsv=128.*nb=75": "Where each warp has columns "
            "of its own, no barrier parts one tile's last read of shared memory from the next "
            "tile's first write. The values are then wrong if one warp runs far ahead.",
        },
    ),
    Project(
        "causal-conv1d",
        "1.7.0",
        "sm100",
        Fault(
            "csrc/causal_conv1d_update.cu",
            "float out_val = bias_val;",
            "bias_val += 1.f;",
            "test_causal_conv1d_update",
        ),
        sample=140,
    ),
)
