/* NVRTC and nvJitLink, whose real libraries do the work.
 *
 * The emulator cannot run the cubins that they make. So a few of their documented calls are
 * wrapped, to tell the device server what each cubin was made of. The wrappers add -lineinfo, which
 * gives findings their source lines, and leaves the cubin as valid for a real GPU as it was. */
#pragma once

#include <stddef.h>

#include "calls.h"

/* A function of a real library, which each wrapper gets ahead of the call's own arguments. */
typedef struct {
  void *function;
  const char *name;
} Original;

/* cufftXtMakePlanMany has the most parameters of the wrapped functions. */
#define ARGUMENTS WORDS, Word n
#define SAME_ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n
typedef int Wrapper(const Original *original, ARGUMENTS);

/* One input of a compile or a link. `type` is an nvJitLinkInputType. */
typedef struct {
  int type;
  void *data;
  size_t size;
} Input;

/* compilers/lookup.c */

/* Works as the C library's dlsym does, and so never returns a wrapper. */
void *real_symbol(void *library, const char *name);
/* Returns the function `name` of the library that `original` is in. */
void *beside(const Original *original, const char *name);

/* compilers/products.c */

/* Returns a copy of the options, which asks for source lines, and updates `count`. The copy has
 * room for one more option. The caller frees it. */
const char **with_line_info(const char *const *options, int *count);
void report_cubin(const void *cubin, const Input *inputs, size_t count);

/* compilers/libraries.c */

Wrapper stop_if_dry, skip_if_dry, create_sparse_handle, create_plan, make_plan, destroy_plan;

/* compilers/nvrtc.c */

int compile_program(const Original *original, void *program, int count, const char *const *options);
int get_program_cubin(const Original *original, void *program, char *cubin);

/* compilers/jitlink.c */

/* Returns nvJitLink's function for `action`, such as "Complete", in the version of `original`. */
void *link_function(const Original *original, const char *action);
int create_link(const Original *original, void **out, int count, const char *const *options);
int add_link_data(const Original *original, void *handle, int type, const void *data, size_t size,
                  const char *name);
int add_link_file(const Original *original, void *handle, int type, const char *path);
int get_linked_cubin(const Original *original, void *handle, void *cubin);
int destroy_link(const Original *original, void **handle);
