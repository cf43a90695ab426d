/* Stacks, and the switch from one to another. swapcontext would make a system call each time. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "workers.h"

enum {
  STACK_BYTES = 1 << 20,
  GUARD_BYTES = 1 << 16,
  /* What must be left of the stack for a call. */
  CALL_BYTES = 1 << 18,
  /* Stacks start at different offsets, or their tops would all share a few sets of the cache. */
  COLOURS = 32,
  COLOUR_BYTES = 1088,
};

/* Saves the callee-saved registers and the stack pointer, and takes those of `to`. A new stack
   starts with its function's address where that of the return would be. */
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
  if (stack) return worker->free_stacks = stack->next_free, stack;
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

static Fragment *take_fragment(Worker *worker, Warp *warp, Stack *stack, uint32_t lanes) {
  Fragment *fragment = worker->free_fragments;
  if (fragment) worker->free_fragments = fragment->next;
  if (!fragment && !(fragment = malloc(sizeof *fragment))) return NULL;
  memset(fragment, 0, offsetof(Fragment, values));
  fragment->warp = warp;
  fragment->stack = stack;
  fragment->lanes = lanes;
  return fragment;
}

Fragment *new_fragment(Worker *worker, Warp *warp, void (*body)(Worker *)) {
  Stack *stack = take_stack(worker);
  Fragment *fragment = stack ? take_fragment(worker, warp, stack, warp->mine) : NULL;
  if (!fragment) return NULL;
  void (**words)(Worker *) = (void (**)(Worker *))stack->top - SAVED_WORDS;
  memset(words, 0, SAVED_WORDS * sizeof *words);
  words[RETURN_WORD] = body;
  fragment->pointer = (char *)words;
  return warp->turn = stack->owner = fragment->next = fragment;
}

static void remove_fragment(Worker *worker, Fragment *fragment) {
  Fragment *before = fragment;
  Stack *stack = fragment->stack;
  while (before->next != fragment) before = before->next;
  before->next = fragment->next;
  fragment->warp->turn = before == fragment ? NULL : before;
  if (stack->owner == fragment) stack->owner = NULL;
  if (before == fragment) {
    stack->next_free = worker->free_stacks;
    worker->free_stacks = stack;
  }
  if (fragment->saved) free(fragment->saved);
  fragment->next = worker->free_fragments;
  worker->free_fragments = fragment;
}

void drop_fragments(Worker *worker, Warp *warp) {
  while (warp->turn) remove_fragment(worker, warp->turn);
}

static bool save_frames(Fragment *fragment) {
  size_t size = fragment->stack->top - fragment->pointer;
  char *saved = realloc(fragment->saved, size);
  if (saved) fragment->saved = memcpy(saved, fragment->pointer, size);
  return saved;
}

/* Frames point into their stack, so a fragment can only ever run at the same addresses. */
static bool take_over_stack(Fragment *fragment) {
  Stack *stack = fragment->stack;
  if (stack->owner == fragment) return true;
  if (stack->owner && !save_frames(stack->owner)) return false;
  memcpy(fragment->pointer, fragment->saved, stack->top - fragment->pointer);
  stack->owner = fragment;
  return true;
}

static bool copy_with_other_lanes(Worker *worker, Fragment *fragment) {
  uint32_t others = fragment->lanes & ~worker->parting;
  Fragment *copy = take_fragment(worker, fragment->warp, fragment->stack, others);
  if (!copy) return false;
  fragment->lanes = worker->parting;
  copy->pointer = fragment->pointer;
  copy->next = fragment->next;
  fragment->next = copy;
  return save_frames(copy);
}

void resume(Worker *worker, Fragment *fragment) {
  bool able = take_over_stack(fragment);
  worker->current = fragment->warp->turn = fragment;
  while (able) {
    fragment->warp->mine = fragment->lanes;
    worker->parting = worker->ended = 0;
    switch_stacks(worker, &worker->pointer, fragment->pointer);
    fragment->lanes = fragment->warp->mine;
    if (worker->ended) remove_fragment(worker, fragment);
    if (!worker->parting) return;
    able = copy_with_other_lanes(worker, fragment);
  }
  stop(worker->run, ENDING_NO_MEMORY);
}

void suspend(Worker *worker) { switch_stacks(worker, &worker->current->pointer, worker->pointer); }

bool part(Warp *warp, uint32_t lanes) {
  if (warp->mine == lanes) return false;
  warp->worker->parting = lanes;
  suspend(warp->worker);
  return !(warp->mine & lanes);
}

EXPORTED void kg_enter(Warp *warp, uint32_t mask, uint32_t frame_end, uint32_t number) {
  char *lowest = warp->worker->current->stack->bottom + GUARD_BYTES + CALL_BYTES;
  if (frame_end > warp->worker->run->grid->program->local ||
      (char *)__builtin_frame_address(0) < lowest) {
    fail(warp, mask, number, ENDING_ILLEGAL_ADDRESS, "overflows its stack");
  }
}

EXPORTED void kg_call_unknown(Warp *warp, uint32_t mask, uint32_t number) {
  fail(warp, mask, number, ENDING_ILLEGAL_ADDRESS, "calls an address that is no such function's");
}
