"""Tells from a build option's name whether the option turns CUDA on."""

import re

# In a name such as PKG_CUDA_SUPPORT, these words add nothing to the word before them.
_FILLERS = re.compile(r"(_(ENABLED?|SUPPORT|BACKEND|BUILD|KERNELS?|OPS|EXT|EXTENSIONS?))+$")
_NEGATIONS = re.compile(r"(^|_)(NO|NOT|SKIP|DISABLED?|WITHOUT)(_|$)")
# A name with one of these words is about a part or a manner of the build, and not about its CUDA.
_SIDE_ISSUES = re.compile(
    r"(^|_)(TEST(S|ING)?|EXAMPLES?|SAMPLES?|BENCH(MARKS?)?|DOCS?|DEBUG|PROFILE|VERBOSE|STATIC"
    r"|SHARED|DYNAMIC|SYSTEM|CLANG|ONLY|HIP|ROCM|MPI|OVERRIDE)(_|$)"
)


def is_negated(name: str) -> bool:
    return bool(_NEGATIONS.search(name.upper()))


def turns_on(name: str, subject: str = "CUDA") -> bool:
    """Returns whether `name` is the main switch of `subject`, which is a regular expression.

    PKG_CUDA and WITH_CUDA_EXT are such names. PKG_CUDA_GRAPHS and BUILD_NO_CUDA are not.
    """
    bare = _FILLERS.sub("", name.upper().replace("-", "_"))
    if is_negated(bare) or _SIDE_ISSUES.search(bare):
        return False
    return bool(re.search(rf"(^|_)({subject})$", bare))
