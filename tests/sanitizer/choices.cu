// Branches on a value that nothing has written, or that races, to follow twins.cuh. Each healthy
// twin takes the same branches, and drops what they have chosen.

// Only the first 100 threads get a value that has been written.
__device__ float padded(const int* in) {
  __shared__ float tile[128];
  if (T < 100) tile[T] = in[T] + T;
  __syncthreads();
  return tile[T];
}
#define IS_KEPT (T < 100 + bad)
// The compiler must not move the computation into the branch that keeps it.
#define KEEP(value) \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.f32 [%0], %1; }" ::"l"(out + T), "f"((float)(value)), "r"((int)IS_KEPT))

KERNEL(takes_a_sine) {
  KEEP(sinf(padded(in)));
}
KERNEL(takes_the_sine_of_a_large_number) {
  KEEP(sinf(padded(in) + 1e9f));
}
KERNEL(takes_a_cosine_in_double) {
  KEEP(cos(padded(in) + 1e12));
}
KERNEL(takes_a_power_in_double) {
  KEEP(pow(padded(in) + 1.0, 2.5));
}
KERNEL(calls_many_functions) {
  float x = padded(in) + 0.5f;
  KEEP(tanhf(x) + tanf(x) + erfcf(x) + lgammaf(x) + fmodf(x, 0.3f) + log1p((double)x) + j0f(x));
}
KERNEL(chooses_between_constants) {
  float chosen = 1;
  if (padded(in) > 7) asm volatile("mov.f32 %0, 2.0;" : "=f"(chosen));
  KEEP(chosen);
}
KERNEL(counts_the_rounds_of_a_loop) {
  int rounds = 0;
#pragma unroll 1
  for (unsigned left = __float_as_uint(padded(in)); left; left /= 3) rounds++;
  KEEP(rounds);
}
KERNEL(skips_a_store_to_its_own_array) {
  int own[8];
  for (int at = 0; at < 8; at++) own[at ^ in[0]] = at;
  if (padded(in) > 1000) own[in[1]] = 9;
  KEEP(own[in[2]]);
}
__device__ __noinline__ float clamped(float x) {
  if (x > 50) return 50;
  if (x > 5) return __powf(x, 1.5f) / (x - 1);
  return 0;
}
KERNEL(returns_early_from_a_function) {
  KEEP(clamped(padded(in)));
}
KERNEL(chooses_whether_to_call) {
  KEEP(padded(in) > 1000 ? clamped(in[T]) : 1);
}
KERNEL(chooses_an_address) {
  int at = T;
  if (padded(in) > 1000) asm volatile("mov.u32 %0, 500;" : "=r"(at));
  if (IS_KEPT) out[at] = 1;
}
KERNEL(decides_a_store_that_is_not_made) {
  float x = padded(in);
  if (IS_KEPT && x > 1000) out[T] = 1;
}
__device__ __noinline__ void note(int* flag) { *flag = 1; }
KERNEL(decides_a_call_that_stores) {
  float x = padded(in);
  if (IS_KEPT && x > 1000) note(out + T);
}
KERNEL(decides_a_barrier) {
  float x = padded(in);
  if (IS_KEPT && x > 1000) __syncwarp(1u << T % 32);
}
KERNEL(decides_to_return) {
  float x = padded(in);
  if (IS_KEPT && x > 1000) return;
  out[T] = 1;
}
