/* The rounding mode of the CPU's arithmetic. */
#pragma once

#include <stdint.h>

/* `direction` is a DIRECTION_*. The caller must go back to DIRECTION_RN before it returns. */
void set_rounding(uint32_t direction);
