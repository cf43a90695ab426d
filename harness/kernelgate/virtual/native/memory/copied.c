/* Tracks the results to which a kernel has copied uninitialised bytes. That copy is blamed for what
 * the host does with those bytes. A later kernel that uses them gets a finding of its own. */
#include <stdlib.h>

#include "hook.h"
#include "running.h"
#include "support.h"
#include "values.h"

/* A kernel's copy of uninitialised bytes. Several storages may share one Copy. */
typedef struct Copy {
  int holders;
  bool is_reported;
  long decision_id, variant_id;
  Fault fault;
  char *op, *file, *line;
} Copy;

void drop_copy(TensorStorage *tensor) {
  Copy *copy = tensor->copy;
  tensor->copy = NULL;
  if (!copy || --copy->holders) return;
  free(copy->op);
  free(copy->file);
  free(copy->line);
  free(copy);
}

void inherit_copy(TensorStorage *to, const TensorStorage *from) {
  if (!from->copy || from->copy == to->copy) return;
  drop_copy(to);
  to->copy = from->copy;
  to->copy->holders++;
}

static char *own_text(const char *text) { return format_text("%s", text ? text : ""); }

void note_copy(TensorStorage *tensor, const Launch *launch, const Fault *fault) {
  Copy copy = {
      .holders = 1,
      .decision_id = launch->decision_id,
      .variant_id = launch->variant->id,
      .fault = *fault,
      .op = own_text(launch->site.op),
      .file = own_text(launch->site.file),
      .line = own_text(launch->site.line),
  };
  drop_copy(tensor);
  tensor->copy = duplicate(&copy, sizeof copy);
}

/* Reports the kernel that copied uninitialised bytes to the storage at `address`, once for each
 * Copy. `use` ends the finding's sentence. */
static void blame_copy(uint64_t address, const char *use) {
  if (kernelgate_has_read_uncomputed) return;
  LOCKED;
  const TensorStorage *tensor = storage_holding(address);
  Copy *copy = tensor ? tensor->copy : NULL;
  if (!copy || copy->is_reported) return;
  copy->is_reported = true;
  AUTO_FREE char *description = format_text(
      "reads {access}, which nothing has written, and the value reaches a result{there}, %s", use);
  Faulted message = fault_message(&copy->fault);
  message.decision_id = copy->decision_id;
  message.variant_id = copy->variant_id;
  message.description = description;
  message.site =
      (Site){.test = running_test(), .op = copy->op, .file = copy->file, .line = copy->line};
  tell_faulted(message, WAIT);
}

static bool holds_only_copies(uint64_t address) {
  LOCKED;
  TensorStorage *tensor = storage_holding(address);
  return tensor && tensor->copy && !tensor->copy->is_reported && holds_nothing(tensor);
}

/* The host's use of the bytes cannot be seen. But if no byte of the storage is written, no use can
 * be right. */
void check_copy_to_host(uint64_t address) {
  if (holds_only_copies(address))
    blame_copy(address, "which is copied to the host with no written byte in it");
}
