/* Every launch API ends here. The device server accepts or refuses the launch, and the emulator
 * runs the kernel. */
#include <stdlib.h>
#include <string.h>

#include "captures.h"
#include "errors.h"
#include "running.h"
#include "support.h"
#include "trials.h"

/* Each launch attribute up to this id either has a rule, or cannot get a launch refused. */
enum { LAST_KNOWN_ATTRIBUTE = cudaLaunchAttributeNvlinkUtilCentricScheduling };

static Extent extent_of(dim3 dim) { return (Extent){dim.x, dim.y, dim.z}; }

static void report_if_switched_on(const cudaLaunchAttribute *attribute) {
  int first_word;
  memcpy(&first_word, &attribute->val, sizeof first_word);
  if (!first_word) return;
  AUTO_FREE char *name = format_text("launch attribute %d", attribute->id);
  report_gap(name);
}

Shape shape_of(const cudaLaunchConfig_t *config, int runtime) {
  Shape shape = {
      .grid = extent_of(config->gridDim),
      .block = extent_of(config->blockDim),
      .dynamic_shared = config->dynamicSmemBytes,
      .runtime = runtime,
  };
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const cudaLaunchAttribute *attribute = &config->attrs[i];
    if (attribute->id == cudaLaunchAttributeClusterDimension) {
      shape.cluster = extent_of(attribute->val.clusterDim);
    } else if (attribute->id == cudaLaunchAttributePreferredClusterDimension) {
      shape.preferred_cluster = extent_of(attribute->val.preferredClusterDim);
    } else if (attribute->id == cudaLaunchAttributeCooperative) {
      shape.cooperative = attribute->val.cooperative;
    } else if (attribute->id > LAST_KNOWN_ATTRIBUTE) {
      report_if_switched_on(attribute);
    }
  }
  return shape;
}

cudaLaunchConfig_t as_cooperative(cudaLaunchConfig_t config) {
  static const cudaLaunchAttribute cooperative = {
      .id = cudaLaunchAttributeCooperative,
      .val = {.cooperative = true},
  };
  config.attrs = &cooperative;
  config.numAttrs = 1;
  return config;
}

static bool copy_buffer(Launch *launch, void **extra) {
  const void *buffer = NULL;
  const size_t *size = NULL;
  for (; extra && (uintptr_t)extra[0] != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
    if ((uintptr_t)extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) buffer = extra[1];
    if ((uintptr_t)extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) size = extra[1];
  }
  if (!buffer || !size || *size < launch->variant->parameter_bytes) return false;
  memcpy(launch->parameters, buffer, launch->variant->parameter_bytes);
  return true;
}

static bool copy_arguments(Launch *launch, Arguments arguments) {
  const KernelVariant *variant = launch->variant;
  if (!arguments.each && variant->parameter_count) return copy_buffer(launch, arguments.extra);
  for (size_t at = 0; at < variant->parameter_count; at++) {
    Parameter parameter = variant->parameters[at];
    if (!arguments.each[at]) return false;
    memcpy(launch->parameters + parameter.offset, arguments.each[at], parameter.size);
  }
  return true;
}

static void set_axes(uint32_t axes[3], Extent extent) {
  axes[0] = extent.x;
  axes[1] = extent.y;
  axes[2] = extent.z;
}

static Launch *new_launch(Kernel *kernel, Shape shape, LaunchReply reply, Arguments arguments,
                          bool is_captured) {
  KernelVariant *variant = variant_of(kernel, reply.variant_id);
  size_t words = variant->parameter_bytes / sizeof(uint64_t) + 1;
  size_t word_size = sizeof(uint64_t) + (is_captured ? sizeof(CapturedStorage) : 0);
  size_t size = (sizeof(Launch) + words * word_size) / PARAMETER_ALIGNMENT + 1;
  Launch *launch = allocated(aligned_alloc(PARAMETER_ALIGNMENT, size * PARAMETER_ALIGNMENT));
  launch->variant = variant;
  launch->decision_id = reply.decision.decision_id;
  launch->trap_error = reply.trap_error;
  launch->has_arguments = copy_arguments(launch, arguments);
  launch->captured_storages = (CapturedStorage *)(launch->parameters + words * sizeof(uint64_t));
  launch->captured_count = 0;
  if (is_captured && launch->has_arguments) remember_captured_storages(launch);
  launch->grid = variant->grid;
  set_axes(launch->grid.grid, shape.grid);
  set_axes(launch->grid.block, shape.block);
  set_axes(launch->grid.cluster, reply.cluster);
  launch->grid.dynamic_shared = shape.dynamic_shared;
  launch->grid.cooperative = shape.cooperative;
  launch->grid.parameters = launch->parameters;
  return launch;
}

static LaunchEvent event_of(const Launch *launch, LaunchStatus status) {
  bool has_fallback = launch->fallback != FALLBACK_NONE;
  return (LaunchEvent){.decision_id = launch->decision_id,
                       .status = status,
                       .has_fallback = has_fallback,
                       .site = launch->site};
}

static void replay_launch(const Work *work) {
  Launch *launch = work->owned;
  launch->site.test = getenv("PYTEST_CURRENT_TEST");
  LaunchEvent event = event_of(launch, run_launch(launch, NULL, true));
  event.is_replay = true;
  if (event.status != LAUNCH_RAN) tell_launch_event(event, GO_ON);
}

static void start(Launch *launch, void *stream) {
  Graph *capture = capture_of(stream);
  launch->site = locate(HOOK_LAUNCHED, 0, &launch->buffer);
  launch->fallback = launch->buffer.answer;
  if (launch->grid.hooks) check_allocator_hook();
  WORKING_ON(stream);
  LaunchStatus status = run_or_try_launch(launch, capture);
  bool cpu_stands_in = launch->fallback != FALLBACK_NONE && status != LAUNCH_RAN;
  if (cpu_stands_in) notify_python(HOOK_NOT_RUN, 0);
  tell_launch_event(event_of(launch, status), GO_ON);
  /* If the CPU fallback stood in, the step that Python records replaces the launch in a graph.
   * Otherwise the graph keeps the launch, which has no fallback if it fails to run at a replay. */
  launch->fallback = FALLBACK_NONE;
  Work work = cpu_stands_in ? (Work){.run = run_nothing} : (Work){.run = replay_launch};
  work.owned = launch;
  if (!capture_work(stream, work)) free(launch);
}

int launch(const void *key, const cudaLaunchConfig_t *config, Arguments arguments, int runtime) {
  Kernel *kernel = kernel_of(key);
  Graph *capture = capture_of(config->stream);
  if (current_fault()) return current_fault();
  if (!kernel) {
    report_unregistered();
    return CUDA_ERROR_INVALID_HANDLE;
  }
  int code = check_stream(config->stream);
  if (code) return code;

  TryLaunch question = {.kernel = state_of(kernel), .shape = shape_of(config, runtime)};
  LaunchReply reply = ask_try_launch(question);
  code = report_if_refused(reply.decision);
  if (code) {
    /* CUDA 12's runtime refuses a bad launch configuration without calling the driver, so that
     * error leaves the capture valid. */
    if (capture && code != cudaErrorInvalidConfiguration) capture->invalidated = true;
    return code;
  }
  start(new_launch(kernel, question.shape, reply, arguments, capture), config->stream);
  return CUDA_SUCCESS;
}
