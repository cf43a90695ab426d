/* Race detection for an asynchronous access to one range of shared memory. */
#pragma once

#include "addresses.h"

/* Checks and records the read of a bulk copy's source. `kind` is a PENDING_*. Returns the read's
   event, or zero for another block's memory, which is not sanitized. */
uint32_t read_asynchronously(const Issuer *by, Place from, uint32_t size, uint32_t kind);
/* Checks and records a bulk copy's write, which a phase of `barrier` completes. */
void write_asynchronously(const Issuer *by, Place to, uint32_t size, Place barrier);
