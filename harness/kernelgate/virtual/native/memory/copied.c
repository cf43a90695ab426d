/* Results to which a kernel has copied unwritten bytes. That copy is blamed for what the host does
 * with them. A later kernel that uses them has a finding of its own. */
#include <stdlib.h>

#include "hook.h"
#include "running.h"
#include "support.h"

/* Several storages may share one. */
typedef struct Copy {
  int holders;
  bool is_reported;
  long ruling, code;
  Fault fault;
  char *op, *file, *line;
} Copy;

void drop_copy(Held *held) {
  Copy *copy = held->copy;
  held->copy = NULL;
  if (!copy || --copy->holders) return;
  free(copy->op);
  free(copy->file);
  free(copy->line);
  free(copy);
}

void inherit_copy(Held *to, const Held *from) {
  if (!from->copy || from->copy == to->copy) return;
  drop_copy(to);
  to->copy = from->copy;
  to->copy->holders++;
}

static char *own_text(const char *text) { return format_text("%s", text ? text : ""); }

void note_copy(Held *held, const Launch *launch, const Fault *fault) {
  Copy copy = {
      .holders = 1,
      .ruling = launch->ruling,
      .code = launch->code->id,
      .fault = *fault,
      .op = own_text(launch->site.op),
      .file = own_text(launch->site.file),
      .line = own_text(launch->site.line),
  };
  drop_copy(held);
  held->copy = duplicate(&copy, sizeof copy);
}

/* `use` ends the sentence. Each copy is blamed once. */
static void blame_copy(uint64_t address, const char *use) {
  if (notify_python(HOOK_HAS_READ_UNKNOWN, 0)) return;
  LOCKED;
  const Held *held = storage_holding(address);
  Copy *copy = held ? held->copy : NULL;
  if (!copy || copy->is_reported) return;
  copy->is_reported = true;
  AUTO_FREE char *deed = format_text(
      "reads {access}, which nothing has written, and the value reaches a result{there}, %s", use);
  Faulted message = fault_message(&copy->fault);
  message.ruling = copy->ruling;
  message.code = copy->code;
  message.deed = deed;
  message.site =
      (Site){.test = running_test(), .op = copy->op, .file = copy->file, .line = copy->line};
  tell_faulted(message, WAIT);
}

static bool holds_only_copies(uint64_t address) {
  LOCKED;
  Held *held = storage_holding(address);
  return held && held->copy && !held->copy->is_reported && holds_nothing(held);
}

/* The host's use of the bytes cannot be seen. If none is written, no use of them can be right. */
void check_copy_to_host(uint64_t address) {
  if (holds_only_copies(address))
    blame_copy(address, "which is copied to the host with no written byte in it");
}
