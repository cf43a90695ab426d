/* Propagates taints through matrix products, sum by sum.

   A sum is tainted if its row of A or its column of B has an uninitialised number. So padding rows
   spoil only their own sums, and padding along K spoils every sum. An initialised zero cancels an
   uninitialised factor only in a format that has no NaN.

   Generated code calls this file right after the product, whose operands are then still in the
   scratch memory's `words`. It puts the taints of the registers of A, B and the scale factors, in
   that order, in the scratch memory's `rows`. The taints of the old accumulator are already in
   those of the new one, to which this file adds. */
#include <math.h>
#include <string.h>

#include "asynchrony.h"
#include "global_copies.h"
#include "origins.h"
#include "products.h"
#include "sparse.h"
#include "state.h"
#include "taints.h"

enum { WORD_TAINT = 0xF };

/* The taints of an accumulator. For each sum, `places` has the index of its register's taint in
   `memory`, above a byte that has a bit for each of the sum's bytes. */
typedef struct {
  LaneTaints *memory;
  const uint32_t *places;
} Sums;

/* The arguments that every exported function starts with. */
#define PRODUCT \
  Warp *warp, uint32_t mask, uint32_t number, LaneTaints *memory, const uint32_t *places
#define SUMS ((Sums){memory, places})

/* A row of A or a column of B. Each mask has a bit for each byte along K. */
typedef struct {
  /* The bytes that take part in the product. Only a sparse row leaves some out. */
  uint64_t present;
  uint64_t uninitialised;
  /* The bytes that are known to hold zero, or to be scaled by zero. */
  uint64_t zeros;
  /* The bytes that may stand for a NaN, since they or their scale factors are uninitialised. */
  uint64_t may_be_nans;
} Line;

typedef struct {
  Line rows[TILE_ROWS], columns[MAX_COLUMNS];
} Lines;

INLINE uint64_t first_bytes(uint32_t count) { return UINT64_MAX >> (64 - count); }

/* Taints sum `at` in the lanes whose byte of `lanes` has all bits set. */
INLINE void taint_sum(Sums sums, uint32_t at, const LaneTaints lanes) {
  uint8_t *restrict taint = sums.memory[sums.places[at] >> 8], bytes = sums.places[at];
  for (uint32_t lane = 0; lane < WARP; lane++) taint[lane] |= lanes[lane] & bytes;
}

/* Returns the bits of a byte that are all clear if the byte holds zero. The result is 0 for the
   formats in which a zero cancels nothing. */
static uint8_t magnitude_bits(const Product *how, uint32_t format) {
  switch (format) {
    case FORMAT_F16:
    case FORMAT_BF16:
    case FORMAT_TF32:
      return 0;
    case FORMAT_E4M3:
    case FORMAT_E5M2:
      return 0x7F;
    case FORMAT_E3M2:
    case FORMAT_E2M3:
      return 0x1F;
    case FORMAT_E2M1_IN_A_BYTE:
      return 0x1C;
    case FORMAT_E2M1:
      return 0x77;
  }
  return how->counts_differences ? 0 : 0xFF;
}

static bool has_nans(uint32_t format) { return format <= FORMAT_E5M2; }

INLINE Line line_of(const Product *how, uint32_t format, const uint8_t *values,
                    uint64_t uninitialised, uint32_t size) {
  uint8_t magnitude = magnitude_bits(how, format);
  uint64_t zeros = 0;
  for (uint32_t at = 0; magnitude && at < size; at++)
    zeros |= (uint64_t)!(values[at] & magnitude) << at;
  return (Line){
      .present = first_bytes(size),
      .uninitialised = uninitialised,
      .zeros = zeros & ~uninitialised,
      .may_be_nans = has_nans(format) ? uninitialised : 0,
  };
}

/* Returns line `number` of the eight that lie in `count` registers. The values of B are permuted
   by B_ORDER, and its taints are not. */
INLINE Line line_in_registers(const Product *how, bool is_b, const Words *values,
                              const LaneTaints *taints, uint32_t count, uint32_t number) {
  uint32_t words[2 * ROW_BYTES / 4], format = is_b ? how->b_format : how->a_format;
  uint64_t uninitialised = 0;
  for (uint32_t at = 0; at < count; at++) {
    /* The taints of the line's four lanes go side by side. */
    uint32_t four;
    memcpy(&four, &taints[at][4 * number], sizeof four);
    four &= WORD_TAINT * 0x01010101u;
    four = (four | four >> 4) & 0x00FF00FF;
    uninitialised |= (uint64_t)((four | four >> 8) & 0xFFFF) << PIECE * at;
  }
  for (uint32_t at = 0; magnitude_bits(how, format) && at < 4 * count; at++)
    words[at] = values[at / 4][is_b ? B_ORDER(number, at % 4) : 4 * number + at % 4];
  return line_of(how, format, (const uint8_t *)words, uninitialised, PIECE * count);
}

static void rows_in_registers(const Product *how, const Words *values, const LaneTaints *taints,
                              Line *rows) {
  for (uint32_t row = 0; row < TILE_ROWS; row++) {
    uint32_t first = row / 8 * how->registers;
    rows[row] =
        line_in_registers(how, false, values + first, taints + first, how->registers, row % 8);
  }
}

/* Moves the stored bytes of sparse rows to their places along K. */
static void spread_rows(const Product *how, const Words words, Line *rows) {
  uint32_t bits = bits_in(how->a_format), place = bits > 8 ? 2 : 1;
  uint32_t size = __builtin_popcountll(rows->present);
  SparseRows a = {.depth = 2 * size / bits, .format = how->a_format};
  gather_metadata(&a, words, how->selector, a.metadata);
  for (uint32_t row = 0; row < TILE_ROWS; row++) {
    Line stored = rows[row], spread = {0};
    for (uint32_t from = 0; from < size; from++) {
      uint32_t step = from / place;
      uint32_t to = (step / 2 * 4 + (a.metadata[row] >> 2 * step & 3)) * place + from % place;
      spread.present |= UINT64_C(1) << to;
      spread.uninitialised |= (stored.uninitialised >> from & 1) << to;
      spread.zeros |= (stored.zeros >> from & 1) << to;
      spread.may_be_nans |= (stored.may_be_nans >> from & 1) << to;
    }
    rows[row] = spread;
  }
}

/* Applies the scale factors, whose registers are `given`, to lines of `size` bytes. */
static void scale_lines(const Product *how, const Words *given, const LaneTaints *taints,
                        uint32_t size, Lines *lines) {
  /* With all bits set, a byte is a NaN in both formats of scale factors. */
  Words marks[4];
  memcpy(marks, given, sizeof marks);
  for (uint32_t lane = 0; lane < WARP; lane++) {
    for (uint32_t at = 0; at < 2; at++)
      marks[2 * at][lane] = ((taints[at][lane] & WORD_TAINT) * 0x204081u & 0x01010101) * 0xFF;
  }
  uint32_t length = size / how->blocks;
  for (uint32_t group = UPPER_ROWS; group <= COLUMNS; group++) {
    float factors[8][4], marked[8][4];
    decode_scales(how, given, group, factors);
    decode_scales(how, marks, group, marked);
    for (uint32_t at = 0; at < 8; at++) {
      Line *line = group == COLUMNS ? &lines->columns[at] : &lines->rows[8 * group + at];
      for (uint32_t block = 0; block < how->blocks; block++) {
        uint64_t bytes = first_bytes(length) << block * length & line->present;
        if (isnan(marked[at][block])) {
          line->may_be_nans |= bytes;
        } else if (factors[at][block] == 0) {
          line->zeros |= bytes;
        }
      }
    }
  }
}

INLINE uint64_t unknown_bytes(const Line *line) {
  return line->may_be_nans | (line->uninitialised & ~line->zeros);
}

/* Returns all bits if a line is no padding as a whole, and yet has uninitialised bytes. */
INLINE uint64_t padding_along_k(const Line *line) {
  uint64_t unknown = line->uninitialised | line->may_be_nans;
  return unknown && unknown != line->present ? UINT64_MAX : 0;
}

/* `undefined_rows` has a bit for each row that is tainted anyway. */
static void taint_sums(Warp *warp, Sums sums, const Lines *lines, uint32_t tiles,
                       uint32_t undefined_rows) {
  typedef uint64_t OfColumns __attribute__((vector_size(8 * TILE_COLUMNS)));
  typedef int8_t Flags __attribute__((vector_size(TILE_COLUMNS)));
  OfColumns any = {0}, along_k = {0};
  /* A row may be a padding row of an earlier product, of which dropout has replaced a part. */
  uint64_t rows_are_inputs = warp->block_sanitizer->shadow.has_tainted_sums ? 0 : UINT64_MAX;
  for (uint32_t tile = 0; tile < tiles; tile++) {
    /* The even columns come first, since they lie in other registers than the odd ones. */
    OfColumns nans = {0}, unknown = {0}, zeros = {0}, padding = {0};
    for (uint32_t at = 0; at < TILE_COLUMNS; at++) {
      const Line *column = &lines->columns[tile * TILE_COLUMNS + at % 4 * 2 + at / 4];
      nans[at] = column->may_be_nans;
      unknown[at] = unknown_bytes(column);
      zeros[at] = column->zeros;
      padding[at] = padding_along_k(column);
    }
    LaneTaints lanes[4];
    for (uint32_t at = 0; at < TILE_ROWS; at++) {
      const Line *row = &lines->rows[at];
      OfColumns uncancelled = (unknown | unknown_bytes(row)) & ~(zeros | row->zeros);
      OfColumns spoilt = (nans | row->may_be_nans | uncancelled) & row->present;
      any |= spoilt;
      along_k |= spoilt & (padding | (padding_along_k(row) & rows_are_inputs));
      uint64_t is_undefined = undefined_rows >> at & 1;
      Flags flags = __builtin_convertvector((spoilt | is_undefined) != 0, Flags);
      for (uint32_t odd = 0; odd < 2; odd++)
        memcpy(lanes[at / 8 * 2 + odd] + at % 8 * 4, (const char *)&flags + 4 * odd, 4);
    }
    for (uint32_t at = 0; at < 4; at++) taint_sum(sums, 4 * tile + at, lanes[at]);
  }
  for (uint32_t at = 0; at < TILE_COLUMNS; at++) {
    if (any[at]) note_tainted_sums(warp, along_k[at]);
  }
}

static __attribute__((noinline)) void taint_warp_product(Warp *warp, Sums sums, const Product *how,
                                                         uint32_t is_sparse,
                                                         uint32_t undefined_rows) {
  uint32_t per_tile = how->registers << is_sparse, of_a = 2 * how->registers;
  uint32_t of_b = how->tiles * per_tile;
  const LaneTaints *taints = (const LaneTaints *)warp->scratch->rows;
  const Words *a = warp->scratch->words + 4 * how->tiles, *b = a + of_a + 2 * is_sparse;
  Lines lines;
  rows_in_registers(how, a, taints, lines.rows);
  if (is_sparse) spread_rows(how, a[of_a], lines.rows);
  for (uint32_t column = 0; column < how->tiles * TILE_COLUMNS; column++) {
    uint32_t first = column / 8 * per_tile;
    lines.columns[column] =
        line_in_registers(how, true, b + first, taints + of_a + first, per_tile, column % 8);
  }
  if (how->blocks) scale_lines(how, b + of_b, taints + of_a + of_b, PIECE * per_tile, &lines);
  taint_sums(warp, sums, &lines, how->tiles, undefined_rows);
}

/* Follows `mma.sync` and `wmma.mma`. For a sparse product, `undefined_rows` is the product's own
   result. */
EXPORTED void kg_taint_mma(PRODUCT, const Product *how, uint32_t is_sparse,
                           uint32_t undefined_rows) {
  (void)number;
  uint32_t count = (2 + (how->tiles << is_sparse)) * how->registers + (how->blocks ? 2 : 0);
  if (has_handed_taints(warp, mask, count) || undefined_rows)
    taint_warp_product(warp, SUMS, how, is_sparse, undefined_rows);
}

/* The lines of a `wgmma` that lie in shared memory. A sparse product's B has two halves. */
typedef struct {
  Operand halves[2];
  uint32_t half_count, first, count;
} SharedLines;

static SharedLines shared_lines(Warp *warp, uint32_t number, uint64_t descriptor, uint32_t format,
                                bool is_transposed) {
  Operand operand = operand_of(warp->block, descriptor, false);
  operand.format = format;
  operand.is_transposed = is_transposed;
  operand.number = number;
  return (SharedLines){.halves = {operand, second_half_of(operand)}, .half_count = 1};
}

/* Returns whether the lines have an uninitialised byte, and if so notes it as an origin.
   `uninitialised` must start as zeros, and gets a mask for each half of each line. */
static bool find_uninitialised(Warp *warp, const SharedLines *lines,
                               uint32_t uninitialised[2][MAX_COLUMNS]) {
  const Shadow *shadow = &warp->block_sanitizer->shadow;
  bool has_some = false;
  for (uint32_t half = 0; half < lines->half_count; half++) {
    const Operand *operand = &lines->halves[half];
    int64_t offset =
        find_clear_bits(operand, shadow->written, lines->first, lines->count, uninitialised[half]);
    if (offset < 0) continue;
    note_bulk_origin(&(Issuer){warp, 0, operand->number}, shadow, offset);
    has_some = true;
  }
  return has_some;
}

static bool may_be_uninitialised(const Warp *warp, const SharedLines *lines) {
  const uint8_t *written = warp->block_sanitizer->shadow.written;
  for (uint32_t half = 0; half < lines->half_count; half++) {
    Region span = span_of_lines(&lines->halves[half], lines->first, lines->count);
    uint64_t end = span.start + span.size;
    if (end > warp->shared_size || !are_all(true, written, span.start, end)) return true;
  }
  return false;
}

static void lines_in_shared(Warp *warp, const Product *how, const SharedLines *lines,
                            uint32_t uninitialised[2][MAX_COLUMNS], Line *out) {
  uint32_t format = lines->halves->format;
  _Alignas(64) uint32_t halves[2][MAX_COLUMNS][8];
  bool needs_values = magnitude_bits(how, format);
  for (uint32_t half = 0; needs_values && half < lines->half_count; half++)
    read_operand(warp, &lines->halves[half], lines->first, lines->count, halves[half]);
  for (uint32_t at = 0; at < lines->count; at++) {
    uint8_t values[2][ROW_BYTES];
    for (uint32_t half = 0; needs_values && half < lines->half_count; half++)
      memcpy(values[half], halves[half][at], ROW_BYTES);
    uint64_t bytes = (uint64_t)uninitialised[1][at] << ROW_BYTES | uninitialised[0][at];
    out[at] = line_of(how, format, values[0], bytes, lines->half_count * ROW_BYTES);
  }
}

static __attribute__((noinline)) void taint_group_product(Warp *warp, Sums sums, const Product *how,
                                                          const SharedLines *a,
                                                          const SharedLines *b, bool is_tainted,
                                                          uint32_t undefined_rows) {
  uint32_t of_a[2][MAX_COLUMNS] = {{0}}, of_b[2][MAX_COLUMNS] = {{0}};
  is_tainted |= find_uninitialised(warp, a, of_a);
  is_tainted |= find_uninitialised(warp, b, of_b);
  if (!is_tainted) return;
  const Words *registers = warp->scratch->words + 4 * how->tiles;
  Lines lines;
  if (how->registers) {
    rows_in_registers(how, registers, (const LaneTaints *)warp->scratch->rows, lines.rows);
  } else {
    lines_in_shared(warp, how, a, of_a, lines.rows);
  }
  if (b->half_count > 1) spread_rows(how, registers[2 * how->registers], lines.rows);
  lines_in_shared(warp, how, b, of_b, lines.columns);
  taint_sums(warp, sums, &lines, how->tiles, undefined_rows);
}

/* Follows `wgmma`. Its operands nearly always lie in tiles that are wholly initialised, which one
   pass over the bitmap shows. */
EXPORTED void kg_taint_wgmma(PRODUCT, const Product *how, uint64_t a_descriptor,
                             uint64_t b_descriptor, uint32_t adds, uint32_t is_sparse,
                             uint32_t undefined_rows) {
  for (uint32_t at = 0; !adds && at < 4 * how->tiles; at++) {
    if (places[at]) memset(memory[places[at] >> 8], 0, sizeof(LaneTaints));
  }
  SharedLines a = shared_lines(warp, number, a_descriptor, how->a_format, how->transposes_a);
  a.half_count = !how->registers;
  a.first = warp->index % 4 * TILE_ROWS;
  a.count = TILE_ROWS;
  SharedLines b = shared_lines(warp, number, b_descriptor, how->b_format, how->transposes_b);
  b.half_count += is_sparse;
  b.count = how->tiles * TILE_COLUMNS;
  bool is_tainted = has_handed_taints(warp, mask, 2 * how->registers) || undefined_rows;
  if (is_tainted || may_be_uninitialised(warp, &a) || may_be_uninitialised(warp, &b))
    taint_group_product(warp, SUMS, how, &a, &b, is_tainted, undefined_rows);
}

/* Returns line `number` of a product of f64, with one bit for each step along K. The line's
   registers are `stride` apart. */
static Line line_of_doubles(const LaneTaints *taints, uint32_t stride, uint32_t depth,
                            uint32_t number) {
  uint64_t steps = 0;
  for (uint32_t step = 0; step < depth; step++)
    steps |= (uint64_t)(taints[step / 4 * stride][4 * number + step % 4] != 0) << step;
  return (Line){.present = first_bytes(depth), .uninitialised = steps, .may_be_nans = steps};
}

EXPORTED void kg_taint_double_mma(PRODUCT, uint32_t rows, uint32_t depth) {
  (void)number;
  uint32_t halves = rows / 8, of_a = halves * depth / 4;
  if (!has_handed_taints(warp, mask, of_a + depth / 4)) return;
  const LaneTaints *taints = (const LaneTaints *)warp->scratch->rows;
  Lines lines;
  for (uint32_t row = 0; row < TILE_ROWS; row++)
    lines.rows[row] = line_of_doubles(taints + row / 8 % halves, halves, depth, row % 8);
  for (uint32_t column = 0; column < TILE_COLUMNS; column++)
    lines.columns[column] = line_of_doubles(taints + of_a, 1, depth, column);
  taint_sums(warp, SUMS, &lines, 1, 0);
}

/* Follows an m8n8k4 of f16, whose layouts depend on its modifiers. The product runs again, with a
   NaN for each tainted number and a zero for any other. The taints of the eight old sums come
   first, since the new sums may lie elsewhere. */
EXPORTED void kg_taint_quad_mma(PRODUCT, uint32_t transposes_a, uint32_t transposes_b,
                                uint32_t takes_f16, uint32_t gives_f16) {
  enum { SUM_COUNT = 8, REGISTERS = SUM_COUNT + 4 };
  if (!has_handed_taints(warp, mask, REGISTERS)) return;
  const LaneTaints *taints = (const LaneTaints *)warp->scratch->rows;
  Words *words = warp->scratch->words;
  for (uint32_t at = 0; at < REGISTERS; at++) {
    for (uint32_t lane = 0; lane < WARP; lane++) {
      uint8_t taint = taints[at][lane];
      uint32_t halves = (taint & 3 ? 0xFFFF : 0) | (taint & 12 ? 0xFFFF0000 : 0);
      words[at][lane] = at < SUM_COUNT && taint ? UINT32_MAX : halves;
    }
  }
  kg_quad_mma(warp, ~0u, number, transposes_a, transposes_b, takes_f16, gives_f16);
  for (uint32_t at = 0; at < SUM_COUNT; at++) {
    LaneTaints lanes;
    for (uint32_t lane = 0; lane < WARP; lane++) lanes[lane] = words[at][lane] ? UINT8_MAX : 0;
    taint_sum(SUMS, at, lanes);
  }
  note_tainted_sums(warp, true);
}
