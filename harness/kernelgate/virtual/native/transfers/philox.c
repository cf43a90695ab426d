/* The Philox 4x32-10 generator of Salmon et al. (SC 2011), from which aten's CUDA kernels draw. */
#include <stddef.h>
#include <stdint.h>

enum { LANES = 64, ROUNDS = 10 };
static const uint64_t MULTIPLIERS[] = {0xD2511F53, 0xCD9E8D57};
static const uint32_t KEY_STEPS[] = {0x9E3779B9, 0xBB67AE85};

/* Writes the four words that each thread gets at one counter, as four rows of `threads` words. A
 * thread's number is the upper half of its counter. `threads` is a multiple of LANES. */
__attribute__((optimize("O3"))) void kernelgate_philox(uint64_t seed, uint64_t counter,
                                                       size_t threads, uint32_t *out) {
  for (size_t first = 0; first < threads; first += LANES) {
    uint32_t a[LANES], b[LANES], c[LANES], d[LANES], keys[] = {seed, seed >> 32};
    for (int lane = 0; lane < LANES; lane++) {
      a[lane] = counter;
      b[lane] = counter >> 32;
      c[lane] = first + lane;
      d[lane] = 0;
    }
    for (int round = 0; round < ROUNDS; round++) {
      for (int lane = 0; lane < LANES; lane++) {
        uint64_t low = MULTIPLIERS[0] * a[lane], high = MULTIPLIERS[1] * c[lane];
        a[lane] = (high >> 32) ^ b[lane] ^ keys[0];
        b[lane] = high;
        c[lane] = (low >> 32) ^ d[lane] ^ keys[1];
        d[lane] = low;
      }
      keys[0] += KEY_STEPS[0];
      keys[1] += KEY_STEPS[1];
    }
    const uint32_t *rows[] = {a, b, c, d};
    for (int row = 0; row < 4; row++)
      for (int lane = 0; lane < LANES; lane++) out[row * threads + first + lane] = rows[row][lane];
  }
}
