"""What the digests of C++ and Python sources notice, and what they ignore."""

import pytest

from kernelgate.checks.selection import dependencies
from kernelgate.checks.selection.c_sources import read_c
from kernelgate.checks.selection.files import Files
from kernelgate.checks.selection.python_sources import read_python
from kernelgate.cuda.targets import Target
from workshop import commit_all

# In each source, the edit turns every `@` from `1` into `2`.
ONLY_ON_THE_DEVICE = [
    "__global__ void k(int* p) { *p = @; }",
    "template <auto n> __launch_bounds__(32) __global__ void k(int* p) { if (n) { *p = @; } }",
    "struct S { int n; __device__ int get() const { return n + @; } };",
    "template <class T> static inline __device__ T helper@(T x) { return x; } int host;",
    "__global__ void k() {\n#if A\n if (@) {}\n#else\n#pragma unroll @\n#endif\n}",
    "#if __CUDA_ARCH__ >= 1200\nint f() { return @; }\n#endif",
    "#if defined(__CUDA_ARCH__) && (A || B)\n@\n#else\nint host;\n#endif",
    "#ifndef __CUDA_ARCH__\nint host;\n#else\n@\n#endif",
    "#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 800\nint host;\n#elif A\n@\n#endif",
    "#if A\nint a;\n#elif (__CUDA_ARCH__ == 900)\n@\n#endif",
]
ALSO_ON_THE_HOST = [
    "void launch() { k<<<@, 1>>>(); }",
    "__global__ void k(int (*p)[@]) {}",
    "__host__ __device__ int f() { return @; }",
    "__device__ __host__ int f() { return @; }",
    "MY_HOST __device__ int f() { return @; }",
    "constexpr __device__ int f() { return @; }",
    "__device__ auto f() { return Int<@>{}; }",
    "DEVICE_INLINE int f() { return @; }",
    "void f(int a1, int a2) { run([=] __device__(int i) { return a@; }); }",
    "__device__ int table[] = {@};",
    "__global__ void k();\nint f() { return @; }",
    "__global__ void k() {\n#define N @\n}\nint n = N;",
    "__global__ void k() {\n#if A\n if (a) {\n#else\n if (b) {\n#endif\n }}\nint f() { return @; }\nEND }",
    "__global__ void k() { END_OF_KERNEL\nint f() { return @; }",
    "REGISTER(@) __device__ void f() {}",
    "struct S { __device__ S(const S&, int = @) {} };",
    "struct S { virtual __device__ void f@() {} };",
    "#ifdef __CUDACC__\n__device__\n#endif\nint f() { return @; }",
    "#if __CUDA_ARCH__ < 800\n@\n#endif",
    "#if __CUDA_ARCH__ >= 0\n@\n#endif",
    "#if __CUDA_ARCH__ >= 900 || A\n@\n#endif",
    "#if !(__CUDA_ARCH__ >= 900) && A\n@\n#endif",
    "#if (__CUDA_ARCH__ > 1) + (1)\n@\n#endif",
    "#if __CUDA_ARCH__ >= 900\n#elif A\n@\n#endif",
    "#ifdef __CUDA_ARCH__\n#else\n@\n#endif",
    'auto a = "// @";',
    'auto a = R"x(")/* @ */)x";',
    "char c = '\"'; int n = 1'000 + @; // \"",
    "#define A /* a\n b */ @\n",
]
ONLY_COMMENTS = ["// @\nint a;", "int/* @ */a;", "// a \\\n @\nint a;", "#define A 1 // @\n"]


def both(read, text):
    return [read(text.replace("@", each).encode()) for each in "12"]


@pytest.mark.parametrize("text", [*ONLY_ON_THE_DEVICE, *ALSO_ON_THE_HOST, *ONLY_COMMENTS])
def test_an_edit_of_cuda_changes_the_hosts_digest_only_if_the_host_may_notice(text):
    old, new = both(read_c, text)
    assert (old.whole == new.whole) == (text in ONLY_COMMENTS)
    assert (old.host != new.host) == (text in ALSO_ON_THE_HOST)


@pytest.mark.parametrize(("a", "b"), [("a+ +b", "a++b"), ("#define F (x)", "#define F(x)")])
def test_a_space_counts_where_it_changes_the_meaning(a, b):
    assert read_c(a.encode()).whole != read_c(b.encode()).whole


def test_a_new_helper_and_a_new_branch_for_the_device_leave_the_hosts_digest_alone():
    old = "int a;\nHD int f() {\nreturn 1; }"
    helper = "template <class T>\n__device__ __forceinline__ T g(T x) { return x; }\n"
    new = f"int a;\n{helper}HD int f() {{\n#if __CUDA_ARCH__ >= 1200\ng(1);\n#endif\nreturn 1; }}"
    assert read_c(old.encode()).host == read_c(new.encode()).host


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("def f(): pass  # @", set()),
        ("N = @", {""}),
        ("def f(a=@): pass\ndef g(): pass", {"f"}),
        ("def f():\n def inner(): return @", {"f"}),
        ("class C:\n if 1:\n  def f(self): return @", {"C.f"}),
        ("try: pass\nexcept E:\n def f(): return @", {"f"}),
        ("def f@(): pass", {"", "f1", "f2"}),
        ("def test_@(): pass", {"test_1", "test_2"}),
        ("%pytest.mark.parametrize('a', [@])\ndef test_a(a): pass", {"test_a"}),
        ("%triton.autotune([@])\n%triton.jit\ndef k(): pass", {"k"}),
        ("%register(@)\ndef f(): pass", {"", "f"}),
        ("%register\ndef f(): return @", {"f"}),
        ("%numba.njit\ndef f(): return @", {"", "f"}),
        ("def f(: @", {""}),
    ],
)
def test_an_edit_of_python_changes_the_digests_of_just_what_it_can_affect(text, changed):
    versions = (read_python(text.replace("@", n).replace("%", "@").encode()) for n in "12")
    old, new = ({"": each.module, **each.functions} for each in versions)
    assert {name for name in old | new if old.get(name) != new.get(name)} == changed


@pytest.mark.parametrize(
    ("text", "keeps_state"),
    [
        ("def f():\n global x; x = g()", True),
        ("def f(k): CACHE[k] = g()", True),
        ("def f(k): CACHE.setdefault(k, g())", True),
        ("def f(self): self.x = g()", True),
        ("def f(cache={}): cache[1] = g()", True),
        ("def __init__(self): self.x = g()", False),
        ("def f(ctx, out): ctx.x = out[0] = g()", False),
        ("def f():\n found = []; found.append(g())", False),
    ],
)
def test_a_function_that_may_keep_a_result_is_known(text, keeps_state):
    assert read_python(text.encode()).stateful == [1] * keeps_state


@pytest.mark.parametrize(("padding", "do_comments_count"), [(0, False), (2**25, True)])
def test_sources_too_large_to_parse_are_known_by_their_bytes(tmp_path, padding, do_comments_count):
    (tmp_path / "large.h").write_text(" " * padding)
    commit_all(tmp_path)

    def digest_with(text):
        (tmp_path / "kernel.cu").write_text(text)
        subject = dependencies.Subject(Target(90), Files(tmp_path, None, None, {}), {}, {})
        return subject.digest_of("sources:C++ and CUDA")

    first = digest_with("int a;")
    assert digest_with("int a;") == first != digest_with("int b;")
    assert (digest_with("int a; // A comment.") != first) == do_comments_count
