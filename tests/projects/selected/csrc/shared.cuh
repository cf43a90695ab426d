#pragma once

// Only `square_kernel` calls this.
__device__ inline int squared(int x) { return x * x; }

constexpr int kThreads = 4;
