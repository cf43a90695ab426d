/* Wraps nvJitLink, and keeps each link's inputs until its cubin is asked for.
 *
 * LTO-IR has no PTX before it is linked. So a link with -lto is made a second time with -ptx, which
 * nvJitLink allows if all the inputs are LTO-IR. */
#include <stdlib.h>
#include <string.h>

#include "compilers.h"
#include "kernels.h"
#include "nvidia.h"
#include "support.h"

typedef int Create(void **out, int count, const char *const *options);
typedef int AddData(void *handle, int type, const void *data, size_t size, const char *name);
typedef int AddFile(void *handle, int type, const char *path);
typedef int Complete(void *handle);
typedef int GetSize(void *handle, size_t *out);
typedef int Get(void *handle, void *out);
typedef int Destroy(void **handle);

typedef struct Link {
  struct Link *next;
  void *handle;
  /* The handle of the second link, or NULL without -lto. */
  void *to_ptx;
  Input *inputs;
  size_t count;
  bool is_reported;
} Link;

static Link *links;

void *link_function(const Original *original, const char *action) {
  bool has_version = starts_with(original->name, "__");
  const char *version = has_version ? strchr(original->name + strlen("__"), '_') : "";
  AUTO_FREE char *name = format_text("%snvJitLink%s%s", has_version ? "__" : "", action, version);
  return beside(original, name);
}

static Link *link_of(const void *handle) {
  LOCKED;
  Link *link = links;
  while (link && link->handle != handle) link = link->next;
  return link;
}

static bool has_option(const char *const *options, int count, const char *wanted) {
  for (int at = 0; at < count; at++) {
    if (strcmp(options[at], wanted) == 0) return true;
  }
  return false;
}

int create_link(const Original *original, void **out, int count, const char *const *options) {
  Create *create = original->function;
  if (count <= 0 || !options) return create(out, count, options);
  const char **all = with_line_info(options, &count);
  int code = create(out, count, all);
  if (!code) {
    Link link = {.handle = *out};
    if (has_option(all, count, "-lto") && !has_option(all, count, "-ptx")) {
      all[count++] = "-ptx";
      if (create(&link.to_ptx, count, all)) link.to_ptx = NULL;
    }
    LOCKED;
    link.next = links;
    links = duplicate(&link, sizeof link);
  }
  free(all);
  return code;
}

/* The link takes over the input's data. */
static void keep_input(Link *link, Input input) {
  link->inputs = allocated(realloc(link->inputs, (link->count + 1) * sizeof input));
  link->inputs[link->count++] = input;
}

int add_link_data(const Original *original, void *handle, int type, const void *data, size_t size,
                  const char *name) {
  AddData *add = original->function;
  int code = add(handle, type, data, size, name);
  Link *link = code ? NULL : link_of(handle);
  if (link) keep_input(link, (Input){type, duplicate(data, size), size});
  return code;
}

int add_link_file(const Original *original, void *handle, int type, const char *path) {
  AddFile *add = original->function;
  int code = add(handle, type, path);
  Link *link = code ? NULL : link_of(handle);
  if (link) {
    Input input = {.type = type};
    input.data = read_file(path, &input.size);
    if (input.data) keep_input(link, input);
  }
  return code;
}

/* Returns the PTX of the second link, whose data is NULL if there is none. */
static Input optimised_ptx(const Original *original, const Link *link) {
  AddData *add = link_function(original, "AddData");
  Complete *complete = link_function(original, "Complete");
  GetSize *get_size = link_function(original, "GetLinkedPtxSize");
  Get *get = link_function(original, "GetLinkedPtx");
  Input ptx = {.type = NVJITLINK_INPUT_PTX};
  if (!link->to_ptx) return ptx;
  for (const Input *input = link->inputs; input < link->inputs + link->count; input++) {
    if (add(link->to_ptx, input->type, input->data, input->size, "input")) return ptx;
  }
  if (complete(link->to_ptx) || get_size(link->to_ptx, &ptx.size)) return ptx;
  AUTO_FREE char *text = allocated(malloc(ptx.size + 1));
  if (!get(link->to_ptx, text)) ptx.data = duplicate(text, ptx.size);
  return ptx;
}

int get_linked_cubin(const Original *original, void *handle, void *cubin) {
  Get *get = original->function;
  int code = get(handle, cubin);
  Link *link = code ? NULL : link_of(handle);
  if (!link || link->is_reported) return code;
  link->is_reported = true;
  Input ptx = optimised_ptx(original, link);
  report_cubin(cubin, ptx.data ? &ptx : link->inputs, ptx.data ? 1 : link->count);
  free(ptx.data);
  return code;
}

static void forget(Link *link) {
  LOCKED;
  Link **place = &links;
  while (*place != link) place = &(*place)->next;
  *place = link->next;
  for (size_t at = 0; at < link->count; at++) free(link->inputs[at].data);
  free(link->inputs);
  free(link);
}

int destroy_link(const Original *original, void **handle) {
  Destroy *destroy = original->function;
  Link *link = handle ? link_of(*handle) : NULL;
  if (link && link->to_ptx) destroy(&link->to_ptx);
  if (link) forget(link);
  return destroy(handle);
}
