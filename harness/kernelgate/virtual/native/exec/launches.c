/* Every launch API ends here. The device server accepts or refuses the launch, and the emulator
 * runs the kernel. */
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "captures.h"
#include "dependents.h"
#include "device.h"
#include "errors.h"
#include "running.h"
#include "sampling.h"
#include "support.h"
#include "trials.h"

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
  launch->kernel = kernel;
  launch->variant = variant;
  launch->device = device_for(kernel);
  launch->decision_id = reply.decision.decision_id;
  launch->trap_error = reply.trap_error;
  launch->has_arguments = copy_arguments(launch, arguments);
  launch->captured_storages = (CapturedStorage *)(launch->parameters + words * sizeof(uint64_t));
  launch->captured_count = 0;
  launch->has_captured_arguments = is_captured;
  if (is_captured && launch->has_arguments) remember_captured_storages(launch);
  launch->grid = variant->grid;
  set_axes(launch->grid.grid, shape.grid);
  set_axes(launch->grid.block, shape.block);
  set_axes(launch->grid.cluster, reply.cluster);
  launch->grid.dynamic_shared = shape.dynamic_shared;
  launch->grid.cooperative = shape.cooperative;
  launch->grid.resident_blocks = reply.resident_blocks;
  launch->grid.parameters = launch->parameters;
  return launch;
}

static void keep_attributes(Launch *launch, const cudaLaunchConfig_t *config) {
  memset(launch->attributes, 0, sizeof launch->attributes);
  for (unsigned at = 0; at < config->numAttrs; at++) {
    unsigned id = config->attrs[at].id;
    if (id <= LAST_KNOWN_ATTRIBUTE) launch->attributes[id] = config->attrs[at];
  }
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
  if (event.status != LAUNCH_RAN || launch->site.test) tell_launch_event(event, GO_ON);
}

/* Runs the launch and puts it on record. Returns whether the CPU fallback stands in for it. */
static bool run_and_report(Launch *launch, Capture *capture) {
  LaunchStatus status = run_or_try_launch(launch, capture);
  bool cpu_stands_in = launch->fallback != FALLBACK_NONE && status != LAUNCH_RAN;
  if (cpu_stands_in) notify_python(HOOK_NOT_RUN, 0);
  tell_launch_event(event_of(launch, status), GO_ON);
  return cpu_stands_in;
}

static void announce(Launch *launch) {
  launch->site = locate(HOOK_LAUNCHED, launch->decision_id, &launch->buffer);
  launch->fallback = launch->buffer.answer;
  if (launch->grid.hooks) check_allocator_hook();
}

static bool asks_for_overlap(const cudaLaunchConfig_t *config) {
  bool is_allowed = false;
  for (unsigned at = 0; at < config->numAttrs; at++) {
    if (config->attrs[at].id == cudaLaunchAttributeProgrammaticStreamSerialization)
      is_allowed = config->attrs[at].val.programmaticStreamSerializationAllowed;
  }
  return is_allowed;
}

static void start(Launch *launch, const cudaLaunchConfig_t *config) {
  Capture *capture = capture_of(config->stream);
  announce(launch);
  WORKING_ON(config->stream);
  begin_stream_launch(asks_for_overlap(config));
  bool cpu_stands_in = run_and_report(launch, capture);
  end_dependent();
  if (!capture) {
    free(launch);
    return;
  }
  /* If the CPU fallback stood in, the step that Python records replaces the launch in a graph.
   * Otherwise the graph keeps the launch, which has no fallback if it fails to run at a replay. */
  launch->fallback = FALLBACK_NONE;
  keep_attributes(launch, config);
  if (asks_for_overlap(config)) allow_programmatic_launch(config->stream);
  Work work = {.run = cpu_stands_in ? run_nothing : replay_launch, .owned = launch};
  if (!capture_work(config->stream, work)) free(launch);
}

static void run_kernel_node(const Work *work) {
  Launch *launch = work->owned;
  if (report_if_refused(launch->without_cluster)) return;
  announce(launch);
  run_and_report(launch, NULL);
}

const Launch *launch_in(const Work *work) {
  return work->run == replay_launch || work->run == run_kernel_node ? work->owned : NULL;
}

int kernel_work(Work *out, Kernel *kernel, const cudaLaunchConfig_t *config, Arguments arguments,
                int runtime, bool has_captured_arguments) {
  TryLaunch question = {.kernel = state_of(kernel), .shape = shape_of(config, runtime)};
  LaunchReply reply = ask_try_launch(question);
  Decision as_given = reply.decision;
  /* A kernel that needs a cluster size can get that attribute only once its node exists. */
  if (as_given.error == CUDA_ERROR_INVALID_CLUSTER_SIZE && !question.shape.cluster.x) {
    question.shape.cluster = (Extent){1, 1, 1};
    reply = ask_try_launch(question);
  }
  if (reply.decision.error) return report_if_refused(as_given);
  Launch *launch = new_launch(kernel, question.shape, reply, arguments, has_captured_arguments);
  if (!launch->has_arguments) {
    free(launch);
    return CUDA_ERROR_INVALID_VALUE;
  }
  keep_attributes(launch, config);
  launch->without_cluster = as_given;
  *out = (Work){.run = run_kernel_node, .owned = launch};
  return CUDA_SUCCESS;
}

static int check_attributes(const cudaLaunchConfig_t *config) {
  const cudaLaunchAttribute *invalid = invalid_attribute(config);
  if (!invalid) return CUDA_SUCCESS;
  AUTO_FREE char *reason = format_text("gives launch attribute %d an invalid value", invalid->id);
  return refuse(CUDA_ERROR_INVALID_VALUE, "launch-limit", reason);
}

int launch(const void *key, const cudaLaunchConfig_t *config, Arguments arguments, int runtime) {
  note_grid(config->gridDim);
  Kernel *kernel = kernel_of(key);
  Capture *capture = capture_of(config->stream);
  if (!kernel) {
    report_unregistered();
    return CUDA_ERROR_INVALID_HANDLE;
  }
  int code = check_stream(config->stream);
  if (!code) code = check_launch_device(kernel, config->stream, runtime);
  if (!code) code = check_attributes(config);
  if (code) return code;
  ON_DEVICE(device_of_stream(config->stream));

  TryLaunch question = {.kernel = state_of(kernel), .shape = shape_of(config, runtime)};
  LaunchReply reply = ask_try_launch(question);
  code = report_if_refused(reply.decision);
  if (code) {
    /* CUDA 12's runtime refuses a bad launch configuration without calling the driver, so that
     * error leaves the capture valid. */
    if (capture && code != cudaErrorInvalidConfiguration) capture->invalidated = true;
    return code;
  }
  if (!arguments.each && !arguments.extra && variant_of(kernel, reply.variant_id)->parameter_count)
    return refuse(CUDA_ERROR_INVALID_VALUE, "launch-limit", "gives a kernel none of its arguments");
  start(new_launch(kernel, question.shape, reply, arguments, capture), config);
  return CUDA_SUCCESS;
}
