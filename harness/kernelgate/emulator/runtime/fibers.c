/* Fibers: the stacks that warp splits run on, and the context switch between them. The switch is
   written in assembly, since swapcontext would make a system call each time. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "workers.h"

enum {
  STACK_BYTES = 1 << 20,
  GUARD_BYTES = 1 << 16,
  /* The stack space that must be left for a call to a device function. */
  CALL_BYTES = 1 << 18,
  /* Stacks start at different offsets, or their tops would all share a few sets of the cache. */
  COLOURS = 32,
  COLOUR_BYTES = 1088,
};

/* Saves the callee-saved registers and the stack pointer, and restores those of `to`. A new stack
   holds the address of its entry function in place of a return address. */
void switch_stacks(Worker *argument, char **from, char *to) __attribute__((visibility("hidden")));

#if defined(__x86_64__)
enum { SAVED_WORDS = 8, RETURN_WORD = 6 };
__asm__(
    ".text\n.globl switch_stacks\n.hidden switch_stacks\nswitch_stacks:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rsi); mov %rdx, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax\n");
#elif defined(__aarch64__)
enum { SAVED_WORDS = 20, RETURN_WORD = 11 };
__asm__(
    ".text\n.balign 4\n.globl switch_stacks\n.hidden switch_stacks\nswitch_stacks:\n"
    "stp x19, x20, [sp, -160]!; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]\n"
    "stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]\n"
    "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]\n"
    "stp d14, d15, [sp, 144]\n"
    "mov x3, sp; str x3, [x1]; mov sp, x2\n"
    "ldp d14, d15, [sp, 144]\n"
    "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]\n"
    "ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]\n"
    "ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x19, x20, [sp], 160\n"
    "ret\n");
#else
#error "The emulator runs on x86-64 and aarch64."
#endif

static Stack *take_stack(Worker *worker) {
  Stack *stack = worker->free_stacks;
  if (stack) {
    worker->free_stacks = stack->next_free;
    return stack;
  }
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  char *bottom = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (bottom == MAP_FAILED) return NULL;
  mprotect(bottom, GUARD_BYTES, PROT_NONE);
  stack = (Stack *)(bottom + STACK_BYTES - 64 - worker->stack_count++ % COLOURS * COLOUR_BYTES);
  *stack = (Stack){.bottom = bottom, .top = (char *)stack};
  return stack;
}

void trim_stacks(Worker *worker) {
  for (; worker->stack_count > 2 * MAX_WARPS; worker->stack_count--) {
    munmap(take_stack(worker)->bottom, STACK_BYTES);
  }
}

static WarpSplit *take_split(Worker *worker, Warp *warp, Stack *stack, uint32_t lanes) {
  WarpSplit *split = worker->free_splits;
  if (split) {
    worker->free_splits = split->next;
  } else {
    split = malloc(sizeof *split);
    if (!split) return NULL;
  }
  memset(split, 0, offsetof(WarpSplit, values));
  split->warp = warp;
  split->stack = stack;
  split->lanes = lanes;
  return split;
}

WarpSplit *new_split(Worker *worker, Warp *warp, void (*body)(Worker *)) {
  Stack *stack = take_stack(worker);
  WarpSplit *split = stack ? take_split(worker, warp, stack, warp->mine) : NULL;
  if (!split) return NULL;
  void (**words)(Worker *) = (void (**)(Worker *))stack->top - SAVED_WORDS;
  memset(words, 0, SAVED_WORDS * sizeof *words);
  words[RETURN_WORD] = body;
  split->pointer = (char *)words;
  split->next = split;
  stack->owner = split;
  warp->turn = split;
  return split;
}

static void remove_split(Worker *worker, WarpSplit *split) {
  WarpSplit *before = split;
  Stack *stack = split->stack;
  while (before->next != split) before = before->next;
  before->next = split->next;
  split->warp->turn = before == split ? NULL : before;
  if (stack->owner == split) stack->owner = NULL;
  if (before == split) {
    stack->next_free = worker->free_stacks;
    worker->free_stacks = stack;
  }
  if (split->saved) free(split->saved);
  split->next = worker->free_splits;
  worker->free_splits = split;
}

void drop_splits(Worker *worker, Warp *warp) {
  while (warp->turn) remove_split(worker, warp->turn);
}

static bool save_frames(WarpSplit *split) {
  size_t size = split->stack->top - split->pointer;
  char *saved = realloc(split->saved, size);
  if (saved) split->saved = memcpy(saved, split->pointer, size);
  return saved;
}

/* Puts the split's frames back on its stack, after saving those of the present owner. Frames hold
   pointers into their stack, so a split can only ever run at the same addresses. */
static bool take_over_stack(WarpSplit *split) {
  Stack *stack = split->stack;
  if (stack->owner == split) return true;
  if (stack->owner && !save_frames(stack->owner)) return false;
  memcpy(split->pointer, split->saved, stack->top - split->pointer);
  stack->owner = split;
  return true;
}

static bool copy_with_other_lanes(Worker *worker, WarpSplit *split) {
  uint32_t others = split->lanes & ~worker->diverging;
  WarpSplit *copy = take_split(worker, split->warp, split->stack, others);
  if (!copy) return false;
  split->lanes = worker->diverging;
  copy->pointer = split->pointer;
  copy->next = split->next;
  split->next = copy;
  return save_frames(copy);
}

/* Runs the split until it yields.

   AddressSanitizer must know which stack is in use. Both switches are announced from here, so that
   a fiber needs no code of its own for that. The frames of a split that has yielded lose their
   redzones, since such frames are copied, hashed or abandoned as plain bytes. */
static void run_split(Worker *worker, WarpSplit *split) {
#ifdef __SANITIZE_ADDRESS__
  const void *own_bottom;
  size_t own_size;
  __sanitizer_start_switch_fiber(NULL, split->stack->bottom, STACK_BYTES);
  __sanitizer_finish_switch_fiber(NULL, &own_bottom, &own_size);
#endif
  switch_stacks(worker, &worker->pointer, split->pointer);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(NULL, own_bottom, own_size);
  __sanitizer_finish_switch_fiber(NULL, NULL, NULL);
  __asan_unpoison_memory_region(split->pointer, split->stack->top - split->pointer);
#endif
}

void resume(Worker *worker, WarpSplit *split) {
  bool able = take_over_stack(split);
  worker->current = split->warp->turn = split;
  while (able) {
    split->warp->mine = split->lanes;
    worker->diverging = 0;
    worker->ended = false;
    run_split(worker, split);
    split->lanes = split->warp->mine;
    if (worker->ended) remove_split(worker, split);
    if (!worker->diverging) return;
    able = copy_with_other_lanes(worker, split);
  }
  stop(worker->run, EXIT_NO_MEMORY);
}

void suspend(Worker *worker) { switch_stacks(worker, &worker->current->pointer, worker->pointer); }

bool diverge(Warp *warp, uint32_t lanes) {
  if (warp->mine == lanes) return false;
  warp->worker->diverging = lanes;
  suspend(warp->worker);
  return !(warp->mine & lanes);
}

EXPORTED void kg_enter(Warp *warp, uint32_t mask, uint32_t frame_end, uint32_t number) {
  char *lowest = warp->worker->current->stack->bottom + GUARD_BYTES + CALL_BYTES;
  if (frame_end > warp->worker->run->grid->program->local ||
      (char *)__builtin_frame_address(0) < lowest) {
    fail(warp, mask, number, EXIT_ILLEGAL_ADDRESS, "overflows its stack");
  }
}

EXPORTED void kg_call_unknown(Warp *warp, uint32_t mask, uint32_t number) {
  fail(warp, mask, number, EXIT_ILLEGAL_ADDRESS, "calls an address that is no such function's");
}
