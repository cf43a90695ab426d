/* Leads a program to our functions, however it looks for NVIDIA's.
 *
 * A program that is linked to NVRTC or nvJitLink finds the names that this preloaded library
 * exports. A dlsym with a handle searches that library alone, so dlsym is wrapped too. A process
 * may hold several versions of a library, and each call goes on to the one that it was meant for.
 * Handles of cuBLAS and NCCL stay real in the same way, and yield the modelled functions. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "compilers.h"
#include "connection.h"
#include "errors.h"
#include "support.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef void *Lookup(void *library, const char *name);

/* RTLD_NEXT and RTLD_DEFAULT depend on dlsym's return address, so our dlsym jumps to the function
 * that `choose_lookup` returns. C has no portable way to demand such a tail call. */
#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#define DLSYM_BODY                                        \
  "endbr64\n push %rdi\n push %rsi\n push %rsi\n"         \
  "call choose_lookup\n pop %rsi\n pop %rsi\n pop %rdi\n" \
  "jmp *%rax\n"
#else
#define DLSYM_VERSION "GLIBC_2.17"
#define DLSYM_BODY                                         \
  "hint 34\n stp x0, x1, [sp, -32]!\n str x30, [sp, 16]\n" \
  "bl choose_lookup\n mov x16, x0\n"                       \
  "ldr x30, [sp, 16]\n ldp x0, x1, [sp], 32\n br x16\n"
#endif
__asm__(
    ".pushsection .text\n .balign 16\n .globl dlsym\n .type dlsym, %function\n"
    "dlsym:\n" DLSYM_BODY ".size dlsym, . - dlsym\n .popsection");

UNSANITIZED static Lookup *real_lookup(void) {
  static Lookup *known;
  if (!known) known = (Lookup *)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
  return known;
}

void *real_symbol(void *library, const char *name) { return real_lookup()(library, name); }

/* Looks in the library that holds `address`, and in those that it needs. */
static void *symbol_near(const void *address, const char *name) {
  Dl_info info;
  void *library = dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!library) return NULL;
  void *found = real_symbol(library, name);
  dlclose(library);
  return found;
}

void *beside(const Original *original, const char *name) {
  return symbol_near(original->function, name);
}

static bool is_ours(const void *address) {
  Dl_info own, other;
  return dladdr(is_ours, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase;
}

/* Returns the function that code at `caller` would have got without this library. */
static void *meant_by(const void *caller, const char *name) {
  void *found = symbol_near(caller, name);
  return found && !is_ours(found) ? found : real_symbol(RTLD_NEXT, name);
}

#define NVRTC_CALLS(EACH)                    \
  EACH(nvrtcCompileProgram, compile_program) \
  EACH(nvrtcGetCUBIN, get_program_cubin)
#define LIBRARY_CALLS(EACH)                  \
  EACH(cudnnCreate, stop_if_dry)             \
  EACH(cusolverDnCreate, stop_if_dry)        \
  EACH(cusparseCreate, create_sparse_handle) \
  EACH(cufftCreate, create_plan)             \
  EACH(cufftXtMakePlanMany, make_plan)       \
  EACH(cufftDestroy, destroy_plan)           \
  EACH(cufftSetAutoAllocation, skip_if_dry)  \
  EACH(cufftSetStream, skip_if_dry)          \
  EACH(cufftSetWorkArea, skip_if_dry)        \
  EACH(cufftXtExec, skip_if_dry)
#define LINK_CALLS(EACH, start, end)                          \
  EACH(start##nvJitLinkCreate##end, create_link)              \
  EACH(start##nvJitLinkAddData##end, add_link_data)           \
  EACH(start##nvJitLinkAddFile##end, add_link_file)           \
  EACH(start##nvJitLinkGetLinkedCubin##end, get_linked_cubin) \
  EACH(start##nvJitLinkDestroy##end, destroy_link)

/* A name that dlsym is asked for may have a version, as `__nvJitLinkCreate_13_0` has. */
static Wrapper *wrapper_of(const char *name) {
#define MATCH(own, wrapper) \
  if (!strcmp(name, #own) || !fnmatch("__" #own "_*", name, 0)) return (Wrapper *)(void *)wrapper;
  NVRTC_CALLS(MATCH)
  LIBRARY_CALLS(MATCH)
  LINK_CALLS(MATCH, , )
  return NULL;
}

static int call_for(const void *caller, const char *name, ARGUMENTS) {
  Original original = {meant_by(caller, name), name};
  if (original.function) return wrapper_of(name)(&original, SAME_ARGUMENTS);
  AUTO_FREE char *what = format_text("%s from a library that is not linked to it", name);
  report_gap(what);
  _Exit(EXIT_COULD_NOT_CHECK);
}

#define EXPORT(name, wrapper) \
  int name(ARGUMENTS) { return call_for(__builtin_return_address(0), #name, SAME_ARGUMENTS); }
#define EXPORT_RELEASE(major, minor) LINK_CALLS(EXPORT, __, _##major##_##minor)
/* clang-format off */
#define TEN(EACH, first) \
  EACH(first, 0) EACH(first, 1) EACH(first, 2) EACH(first, 3) EACH(first, 4) \
  EACH(first, 5) EACH(first, 6) EACH(first, 7) EACH(first, 8) EACH(first, 9)
/* clang-format on */

NVRTC_CALLS(EXPORT)
LIBRARY_CALLS(EXPORT)
LINK_CALLS(EXPORT, , )
TEN(EXPORT_RELEASE, 12)
TEN(EXPORT_RELEASE, 13)

/* dlsym returns a thunk, which is a function of its own for each real function that is wrapped. */
#define EACH_THUNK(EACH) TEN(EACH, 0) TEN(EACH, 1) TEN(EACH, 2) TEN(EACH, 3) TEN(EACH, 4)
#define DECLARE_THUNK(tens, ones) static int thunk_##tens##ones(ARGUMENTS);
#define LIST_THUNK(tens, ones) thunk_##tens##ones,
#define DEFINE_THUNK(tens, ones)                                 \
  static int thunk_##tens##ones(ARGUMENTS) {                     \
    const Original *original = &originals[10 * tens + ones];     \
    return wrapper_of(original->name)(original, SAME_ARGUMENTS); \
  }

EACH_THUNK(DECLARE_THUNK)
static int (*const THUNKS[])(ARGUMENTS) = {EACH_THUNK(LIST_THUNK)};
static Original originals[COUNT_OF(THUNKS)];
EACH_THUNK(DEFINE_THUNK)

/* With no thunk left, the function stays unwrapped, and its kernels are reported as having no
 * PTX. */
static void *thunk_of(void *function, const char *name) {
  LOCKED;
  for (size_t at = 0; at < COUNT_OF(THUNKS); at++) {
    Original *original = &originals[at];
    if (!original->function) *original = (Original){function, duplicate_text(name)};
    if (original->function == function && !strcmp(original->name, name)) return THUNKS[at];
  }
  return function;
}

static void *look_up_wrapped(void *library, const char *name) {
  void *found = real_symbol(library, name);
  if (found && is_ours(found)) found = meant_by(__builtin_return_address(0), name);
  return found ? thunk_of(found, name) : NULL;
}

static void *look_up_modelled(void *library, const char *name) {
  void *ours = symbol_near(is_ours, name);
  void *real = real_symbol(library, name);
  return real && ours ? ours : real;
}

UNSANITIZED static bool begins(const char *name, const char *prefix) {
  while (*prefix && *name == *prefix) name++, prefix++;
  return !*prefix;
}

UNSANITIZED __attribute__((used)) static Lookup *choose_lookup(void *library, const char *name) {
  if (library == RTLD_NEXT) return real_lookup();
  if (library != RTLD_DEFAULT && (begins(name, "cublas") || begins(name, "nccl")))
    return look_up_modelled;
  bool is_nvidias = begins(name, "nv") || begins(name, "__nvJitLink") || begins(name, "cu");
  return is_nvidias && wrapper_of(name) ? look_up_wrapped : real_lookup();
}
