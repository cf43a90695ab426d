/* `tcgen05.mma`. One thread adds a product into the tensor memory of its block, or of a pair. */
#include <string.h>

#include "observer.h"
#include "sparse.h"
#include "tensor_memory.h"

enum { ACCUMULATOR, LEFT, RIGHT, DESCRIPTOR, ADDS, LEFT_SCALES, RIGHT_SCALES, DISABLED, METADATA };

/* One decoded `tcgen05.mma` with its descriptor. `rows` counts the rows of one block. */
typedef struct {
  const Issuer *by;
  const TensorProduct *how;
  uint32_t bits, rows, columns, formats[2], reader;
} Job;

static uint32_t format_of(const Job *job, uint32_t code) {
  static const uint8_t NARROW[] = {FORMAT_E4M3, FORMAT_E5M2, 0,
                                   FORMAT_E2M3, FORMAT_E3M2, FORMAT_E2M1_IN_A_BYTE};
  uint32_t kind = job->how->kind;
  if (kind == KIND_TF32 && code == 2) return FORMAT_TF32;
  if (kind == KIND_F16 && code < 2) return code ? FORMAT_BF16 : FORMAT_F16;
  if (kind == KIND_I8 && code < 2) return code ? FORMAT_S8 : FORMAT_U8;
  if (kind == KIND_F4 && code == 1) return FORMAT_E2M1;
  if (kind == KIND_F8F6F4 && code != 2 && code < sizeof NARROW) return NARROW[code];
  FAIL(job->by, EXIT_TRAP, "has a descriptor with type %u, which its kind does not take", code);
}

/* Returns whether the emulator knows where a sparse product's metadata lies: for 128 rows, from an
   even column. Numbers of 16 or 32 bits take the one of two columns that the selector names. */
static bool knows_metadata(const Job *job) {
  uint32_t selector = job->bits & 3, is_wide = bits_in(job->formats[0]) > 8;
  return job->bits >> 2 & 1 && job->rows == TENSOR_LANES && selector <= is_wide &&
         operand(job->by, METADATA) % 2 == 0;
}

static Job job_of(const Issuer *by, const TensorProduct *how) {
  uint32_t bits = operand(by, DESCRIPTOR), rows = (bits >> 24 & 31) * 16;
  Job job = {by, how, bits, rows >> how->is_paired, .columns = (bits >> 17 & 63) * 8};
  job.formats[0] = format_of(&job, bits >> 7 & 7);
  job.formats[1] = format_of(&job, bits >> 10 & 7);
  if ((job.rows != 64 && job.rows != 128) || !job.columns || job.columns > MAX_COLUMNS ||
      job.columns % (8 << how->is_paired))
    FAIL(by, EXIT_TRAP, "has a descriptor for %u rows and %u columns, which is no shape", rows,
         job.columns);
  bool has_halves = !how->blocks && !(bits >> 4 & 3);
  if (has_halves || operand(by, ACCUMULATOR) % 8 || (how->blocks && (job.rows == 64 || bits >> 31)))
    give_up(by->warp, EXIT_LACKING);
  if (how->is_sparse && !knows_metadata(&job)) give_up(by->warp, EXIT_LACKING);
  if (is_sanitized(by->warp))
    job.reader = on_matrix_start(by->warp, 1u << by->lane, by->number, PENDING_TENSOR);
  return job;
}

static Operand side_of(const Job *job, Block *block, int side) {
  Operand found = operand_of(block, operand(job->by, LEFT + side), true);
  found.format = job->formats[side];
  found.is_transposed = job->bits >> (15 + side) & 1;
  found.is_padded = found.format >= FORMAT_E3M2 && found.format <= FORMAT_E2M1_IN_A_BYTE;
  found.number = job->by->number;
  found.reader = block == job->by->warp->block ? job->reader : 0;
  return found;
}

/* Reads the scale factors of eight rows or columns, from `first` on. The factors of each 32 rows or
   columns take one column of tensor memory. */
static void read_scales(const Job *job, const Block *block, int side, uint32_t first,
                        float scales[8][4]) {
  uint32_t column = (operand(job->by, LEFT_SCALES + side) & 0xFFFF) + first / 32;
  uint32_t byte = job->bits >> (side ? 4 : 29) & 3;
  check_columns(job->by, block, column, 1);
  for (uint32_t at = 0; at < 8; at++) {
    uint32_t word = *tensor_cell(block, (first + at) % (side ? 32 : TENSOR_LANES), column);
    for (uint32_t each = 0; each < job->how->blocks; each++)
      scales[at][each] = scale_of(word >> (byte + each) % 4 * 8, job->bits >> 23 & 1);
  }
}

/* Reads, decodes and scales B, and returns the depth. Each block of a pair holds half of the
   columns. A sparse product's B has a second `half` along K. */
static uint32_t read_right(const Job *job, uint32_t half, Floats *b) {
  _Alignas(64) uint32_t columns[MAX_COLUMNS + 8][8];
  Warp *warp = job->by->warp;
  uint32_t paired = job->how->is_paired, each = job->columns >> paired;
  for (uint32_t peer = 0; peer <= paired; peer++) {
    Operand right = side_of(job, block_of_rank(job->by, (warp->block->rank & ~paired) + peer), 1);
    if (half) right = second_half_of(right);
    read_operand(warp, &right, 0, each, columns + peer * each);
  }
  uint32_t depth = decode_columns(b, columns, job->columns, job->formats[1]);
  for (uint32_t first = 0; job->how->blocks && first < job->columns; first += TILE_COLUMNS) {
    float scales[8][4];
    read_scales(job, warp->block, 1, first, scales);
    Floats *tile = b + first / TILE_COLUMNS * depth;
    if (job->how->is_sparse) {
      scale_half_of_columns(tile, depth, half, scales, job->how->blocks);
    } else {
      scale_columns(tile, depth, scales, job->how->blocks);
    }
  }
  return depth;
}

static void read_left(const Job *job, Block *block, uint32_t row, uint32_t lane, Floats *a) {
  _Alignas(64) uint32_t rows[TILE_ROWS][8];
  if (job->how->has_left_in_tensor_memory) {
    uint32_t first = operand(job->by, LEFT) & 0xFFFF;
    check_columns(job->by, block, first, 8);
    for (uint32_t at = 0; at < TILE_ROWS * 8; at++)
      rows[at / 8][at % 8] = *tensor_cell(block, lane + at / 8, first + at % 8);
  } else {
    Operand left = side_of(job, block, 0);
    read_operand(job->by->warp, &left, row, TILE_ROWS, rows);
  }
  uint32_t depth = decode_rows(a, rows, job->formats[0]);
  for (uint32_t half = 0; job->how->blocks && half < 2; half++) {
    float scales[8][4];
    read_scales(job, block, 0, row + 8 * half, scales);
    scale_rows(a + half * depth, depth, scales, job->how->blocks);
  }
  bool negates = (job->bits >> 13 ^ job->bits >> 14) & 1;
  for (uint32_t at = 0; negates && at < 2 * depth * WARP; at++) ((float *)a)[at] *= -1;
}

/* Reads the metadata of 16 rows, from `first` on. A lane has all of one row's if the numbers are
   narrow. Otherwise lanes g and g + 8 each have half of the metadata of rows g and g + 8. */
static void read_metadata(const Job *job, const Block *block, uint32_t first, SparseRows *a) {
  uint32_t column = (operand(job->by, METADATA) & 0xFFFF) + (job->bits & 3), example;
  bool is_wide = bits_in(a->format) > 8;
  check_columns(job->by, block, column, is_wide ? 1 : 2);
  for (uint32_t row = 0; row < TILE_ROWS; row++) {
    a->metadata[row] = 0;
    for (uint32_t half = 0; half < 2; half++) {
      if (is_wide) {
        uint32_t word = *tensor_cell(block, first + row % 8 + 8 * half, column);
        a->metadata[row] |= (word >> row / 8 * 16 & 0xFFFF) << 16 * half;
      } else {
        a->metadata[row] |= (uint64_t)*tensor_cell(block, first + row, column + half) << 32 * half;
      }
    }
  }
  uint32_t invalid = rows_with_invalid_metadata(a, false, &example);
  if (invalid)
    FAIL(job->by, EXIT_TRAP, "has the sparsity metadata 0x%X in row %u, which PTX leaves undefined",
         example, first + __builtin_ctz(invalid));
}

/* Adds the product of 16 rows to the accumulator, from `lane` on. */
static void add_into(const Job *job, Block *block, uint32_t lane, const Floats *a, const Floats *b,
                     uint32_t depth, uint32_t tiles) {
  uint32_t *accumulator = tensor_cell(block, lane, operand(job->by, ACCUMULATOR) & 0xFFFF);
  uint32_t count = tiles * TILE_ROWS * TILE_COLUMNS, saturates = job->bits >> 3 & 1;
  if (!operand(job->by, ADDS)) memset(accumulator, 0, count * sizeof *accumulator);
  for (uint32_t at = 0; job->how->halvings && at < count; at++)
    ((float *)accumulator)[at] /= 1 << job->how->halvings;
  if (job->how->is_sparse) {
    SparseRows left = {.numbers = a, .depth = depth, .format = job->formats[0]};
    read_metadata(job, block, lane, &left);
    return multiply_sparse((Words *)accumulator, &left, b, tiles, saturates);
  }
  if (job->how->kind != KIND_I8) return multiply((Floats *)accumulator, a, b, depth, tiles);
  multiply_integers((Words *)accumulator, a, b, depth, tiles, saturates);
}

/* Adds the product to one block's accumulator. An accumulator of 64 rows takes 16 of each 32 lanes.
   In a pair of blocks it takes all lanes, and half as many columns. */
static void multiply_for(const Job *job, Block *block, const Floats *b, uint32_t depth) {
  _Alignas(64) Floats a[2 * MAX_DEPTH];
  uint32_t first = operand(job->by, ACCUMULATOR) & 0xFFFF,
           folds = job->rows == 64 && job->how->is_paired;
  uint32_t tiles = job->columns / TILE_COLUMNS >> folds;
  check_columns(job->by, block, first, tiles * TILE_COLUMNS);
  for (uint32_t row = 0; row < job->rows; row += TILE_ROWS) {
    bool is_spread = job->rows == 64 && !folds;
    uint32_t lane = is_spread ? 2 * row : row;
    read_left(job, block, row, lane + (is_spread ? operand(job->by, LEFT) >> 16 & 16 : 0), a);
    lane += is_spread ? operand(job->by, ACCUMULATOR) >> 16 & 16 : 0;
    for (uint32_t fold = 0; fold <= folds; fold++) {
      if (job->reader && block == job->by->warp->block)
        on_tensor_memory_write(block, job->reader, lane + 64 * fold, first, tiles * TILE_COLUMNS);
      add_into(job, block, lane + 64 * fold, a, b + fold * tiles * depth, depth, tiles);
    }
  }
}

EXPORTED void kg_tensor_product(Warp *warp, uint32_t mask, uint32_t number,
                                const TensorProduct *how) {
  _Alignas(64) Floats b[2 * MAX_COLUMNS / TILE_COLUMNS * MAX_DEPTH];
  EACH_ISSUER(by) {
    if (operand(by, DISABLED)) give_up(warp, EXIT_LACKING);
    Job job = job_of(by, how);
    uint32_t depth = read_right(&job, 0, b);
    if (how->is_sparse) read_right(&job, 1, b + job.columns / TILE_COLUMNS * depth);
    for (uint32_t peer = 0; peer <= how->is_paired; peer++)
      multiply_for(&job, block_of_rank(by, warp->block->rank ^ peer), b, depth);
    warp->fuel -= job.rows * job.columns / 32;
  }
}
