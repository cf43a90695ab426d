/* Running a kernel on the emulator. None of this may be called under the lock. */
#pragma once

#include "hook.h"
#include "kernels.h"
#include "regions.h"
#include "storages.h"

typedef struct {
  uint32_t offset, size;
  /* It is no pointer to const. */
  bool may_write;
} Parameter;

/* What the judge has made of one kernel, for blocks of one kind. */
typedef struct Code {
  struct Code *next;
  long id;
  Module *module;
  /* FATE_RAN, or why no launch of it counts. */
  Fate fate;
  /* NULL where there is nothing to run. The rest of `grid` is each launch's own. */
  RunGrid *run;
  Grid grid;
  /* How long this process may spend in kernels. */
  int64_t seconds;
  bool knows_parameters;
  Parameter *parameters;
  size_t parameter_count, parameter_bytes;
  /* The last launch that passed the budget, and how often in a row it has. */
  long too_large;
  int attempts;
} Code;

enum { PARAMETER_ALIGNMENT = 128 };

/* A storage that an argument pointed into when a graph was captured. */
typedef struct {
  long id;
  Region block, exact;
} Home;

/* One accepted launch. A graph keeps it, and so it holds all that it points to. */
typedef struct {
  Code *code;
  long ruling;
  Grid grid;
  /* The error that it ends with, if it is not run and all it does is trap. */
  int death;
  bool has_arguments;
  Cover cover;
  Site site;
  SiteBuffer buffer;
  /* They lie after the parameters. */
  Home *homes;
  size_t home_count;
  _Alignas(PARAMETER_ALIGNMENT) char parameters[];
} Launch;

/* exec/variants.c */
Code *code_of(Kernel *kernel, long id);

/* exec/runs.c. During a capture it runs too, for the host code that follows, and is then undone. */
Fate run_launch(const Launch *launch, Graph *capture, bool is_replay);

/* exec/address_map.c */

typedef struct {
  long storage;
  Footprint *footprint;
} Print;

/* What one run has reached so far. */
typedef struct {
  const Launch *launch;
  Graph *capture;
  bool is_replay;
  /* NULL during a capture. */
  const Stream *stream;
  /* That of the running Grid. */
  int64_t *budget;
  Regions written;
  Print *prints;
  size_t print_count;
  /* The second is for memory that the host or another process writes to. */
  bool met_unknown, met_others_memory;
} Reach;

/* A Grid's `find`, whose context is a Reach. */
Region reach_for(void *context, uint64_t address, bool writes);

/* exec/runs.c. The message lacks the launch and its site, which the caller fills in. */
Faulted fault_message(const Fault *fault);

/* memory/copied.c. Unlike the rest, it needs the lock. */
void note_copy(Held *held, const Launch *launch, const Fault *fault);

/* exec/sanitizer_hooks.c */

extern const Watcher WATCHER;
/* After the run. They are dropped unless `are_sound`. */
void leave_footprints(Reach *reach, bool are_sound);
void remember_homes(Launch *launch);
