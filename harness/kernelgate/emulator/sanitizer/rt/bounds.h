/* Checks that each access stays within the tensor or variable that its address came from. */
#pragma once

#include "workers.h"

/* Prepares for a launch. Returns false if out of memory. */
bool begin_bounds(Run *run);
/* Reports the findings that had to wait for the end of the launch. */
void report_deferred(Run *run);
