/* The functions of cudart/ that a graph's copy nodes are built on. */
#pragma once

#include "nvidia.h"

/* cudart/copies.c. Checks a copy's pitches as the runtime does, before the driver sees the copy. */
int check_pitches(const cudaMemcpy3DParms *copy);

/* cudart/variables.c */
int rtGetSymbolAddress(void **out, const void *symbol);
int rtGetSymbolSize(size_t *out, const void *symbol);
