/* Propagates taints through bulk and TMA copies, as a taint mark for each byte of the copy. */
#pragma once

#include "asynchrony.h"

/* Returns `size` zeroed marks, in a buffer that is valid until the next call. */
uint8_t *new_marks(Warp *warp, size_t size);
/* Returns the marks of a range, or NULL if all its bytes are initialised. */
const uint8_t *load_shared_marks(const Issuer *by, Place from, uint32_t size);
/* Stores the marks of a copy whose bytes have been noted as written. */
void store_shared_marks(Place to, const BulkLayout *layout);
