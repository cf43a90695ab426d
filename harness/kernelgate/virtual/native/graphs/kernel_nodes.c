/* The driver: kernel nodes. Each change of a node's parameters or attributes is judged as a new
 * launch, and a refusal leaves the node as it was. */
#include <stdlib.h>
#include <string.h>

#include "contexts.h"
#include "device.h"
#include "errors.h"
#include "nodes.h"
#include "running.h"
#include "support.h"

enum { ATTRIBUTES = LAST_KNOWN_ATTRIBUTE + 1 };

_Static_assert(
    offsetof(CUDA_KERNEL_NODE_PARAMS, kern) == sizeof(cudaKernelNodeParams) &&
        offsetof(CUDA_KERNEL_NODE_PARAMS, extra) == offsetof(cudaKernelNodeParams, extra),
    "The driver's parameters start with the runtime's, which are all of its first version.");

int put_kernel(Place place, const cudaKernelNodeParams *given, int runtime) {
  int code = check_place(place, CU_GRAPH_NODE_TYPE_KERNEL, given);
  if (code) return code;
  Kernel *kernel = kernel_of(given->func);
  if (!kernel && given->func) report_unregistered();
  if (!kernel) return runtime ? cudaErrorInvalidDeviceFunction : CUDA_ERROR_INVALID_HANDLE;
  const Launch *old = place.node ? launch_in(&place.node->work) : NULL;
  cudaLaunchConfig_t config = {
      .gridDim = given->gridDim,
      .blockDim = given->blockDim,
      .dynamicSmemBytes = given->sharedMemBytes,
      .attrs = old ? old->attributes : NULL,
      .numAttrs = old ? ATTRIBUTES : 0,
  };
  bool is_captured = kernelgate_captures || (old && old->has_captured_arguments);
  Work work;
  Arguments arguments = {given->kernelParams, given->extra};
  code = kernel_work(&work, kernel, &config, arguments, runtime, is_captured);
  return code ? code : put_work(place, work);
}

static int put_first_version(Place place, const cudaKernelNodeParams *given) {
  return put_kernel(place, given, THROUGH_DRIVER);
}

int put_driver_kernel(Place place, const CUDA_KERNEL_NODE_PARAMS *given) {
  if (!given) return CUDA_ERROR_INVALID_VALUE;
  cudaKernelNodeParams parameters;
  memcpy(&parameters, given, sizeof parameters);
  if (!given->func) parameters.func = given->kern;
  return put_first_version(place, &parameters);
}

int cuGraphAddKernelNode(NEW_NODE, const cudaKernelNodeParams *given) {
  return put_first_version(ADDED, given);
}

int cuGraphKernelNodeSetParams(Node *node, const cudaKernelNodeParams *given) {
  return put_first_version(in_graph(node), given);
}

int cuGraphExecKernelNodeSetParams(Instance *instance, Node *node,
                                   const cudaKernelNodeParams *given) {
  return put_first_version(in_instance(instance, node), given);
}

int cuGraphAddKernelNode_v2(NEW_NODE, const CUDA_KERNEL_NODE_PARAMS *given) {
  return put_driver_kernel(ADDED, given);
}

int cuGraphKernelNodeSetParams_v2(Node *node, const CUDA_KERNEL_NODE_PARAMS *given) {
  return put_driver_kernel(in_graph(node), given);
}

int cuGraphExecKernelNodeSetParams_v2(Instance *instance, Node *node,
                                      const CUDA_KERNEL_NODE_PARAMS *given) {
  return put_driver_kernel(in_instance(instance, node), given);
}

static int find_launch(const Node *node, const Launch **out) {
  if (!has_type(node, CU_GRAPH_NODE_TYPE_KERNEL)) return CUDA_ERROR_INVALID_VALUE;
  *out = launch_in(&node->work);
  if (*out) return CUDA_SUCCESS;
  return unmodelled_in_driver("the parameters of a graph's node whose work the CPU computes");
}

static dim3 dim_of(const uint32_t axes[3]) { return (dim3){axes[0], axes[1], axes[2]}; }

static cudaLaunchConfig_t config_of(const Launch *launch) {
  return (cudaLaunchConfig_t){.gridDim = dim_of(launch->grid.grid),
                              .blockDim = dim_of(launch->grid.block),
                              .dynamicSmemBytes = launch->grid.dynamic_shared};
}

/* Returns a pointer to each of the launch's arguments, in a copy that the node keeps. Programs
 * write to that copy and pass it back, while instances still share the launch. */
static void **show_arguments(Node *node, const Launch *launch) {
  const KernelVariant *variant = launch->variant;
  size_t table =
      (variant->parameter_count * sizeof(void *) / PARAMETER_ALIGNMENT + 1) * PARAMETER_ALIGNMENT;
  size_t size = table + (variant->parameter_bytes / PARAMETER_ALIGNMENT + 1) * PARAMETER_ALIGNMENT;
  if (size > node->shown_size) {
    free(node->shown);
    node->shown = allocated(aligned_alloc(PARAMETER_ALIGNMENT, size));
    node->shown_size = size;
  }
  char *values = memcpy((char *)node->shown + table, launch->parameters, variant->parameter_bytes);
  for (size_t at = 0; at < variant->parameter_count; at++)
    node->shown[at] = values + variant->parameters[at].offset;
  return node->shown;
}

int get_kernel(Node *node, cudaKernelNodeParams *out, int runtime) {
  const Launch *launch;
  int code = out ? find_launch(node, &launch) : CUDA_ERROR_INVALID_VALUE;
  if (code) return code;
  if (!launch->variant->knows_parameters)
    return unmodelled_in_driver(
        "the parameters of a graph's node, for a kernel whose PTX it lacks");
  cudaLaunchConfig_t config = config_of(launch);
  *out = (cudaKernelNodeParams){
      .func = runtime ? launch->kernel->runtime_key : launch->kernel,
      .gridDim = config.gridDim,
      .blockDim = config.blockDim,
      .sharedMemBytes = config.dynamicSmemBytes,
      .kernelParams = show_arguments(node, launch),
  };
  return CUDA_SUCCESS;
}

int cuGraphKernelNodeGetParams(Node *node, cudaKernelNodeParams *out) {
  return get_kernel(node, out, THROUGH_DRIVER);
}

int cuGraphKernelNodeGetParams_v2(Node *node, CUDA_KERNEL_NODE_PARAMS *out) {
  cudaKernelNodeParams first;
  int code = out ? cuGraphKernelNodeGetParams(node, &first) : CUDA_ERROR_INVALID_VALUE;
  if (code) return code;
  *out = (CUDA_KERNEL_NODE_PARAMS){.kern = first.func, .ctx = current_context()};
  memcpy(out, &first, sizeof first);
  return CUDA_SUCCESS;
}

/* The attributes that are left out belong to a stream, or stand for an edge. */
static bool is_node_attribute(unsigned id) {
  return id < ATTRIBUTES && id != cudaLaunchAttributeIgnore &&
         id != cudaLaunchAttributeSynchronizationPolicy &&
         id != cudaLaunchAttributeProgrammaticStreamSerialization &&
         id != cudaLaunchAttributeProgrammaticEvent &&
         id != cudaLaunchAttributeLaunchCompletionEvent;
}

static int set_attributes(Node *node, const Launch *old, const cudaLaunchAttribute *attributes) {
  cudaLaunchConfig_t config = config_of(old);
  config.attrs = attributes;
  config.numAttrs = ATTRIBUTES;
  size_t size = old->variant->parameter_bytes;
  void *extra[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, (void *)old->parameters,
                   (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &size,
                   (void *)CU_LAUNCH_PARAM_END_AS_INT};
  Work work;
  int code = kernel_work(&work, old->kernel, &config, (Arguments){.extra = extra}, THROUGH_DRIVER,
                         old->has_captured_arguments);
  if (!code) set_work(node, work);
  return code;
}

int cuGraphKernelNodeGetAttribute(const Node *node, int id, cudaLaunchAttributeValue *out) {
  const Launch *launch;
  int code = out && is_node_attribute(id) ? find_launch(node, &launch) : CUDA_ERROR_INVALID_VALUE;
  if (!code) *out = launch->attributes[id].val;
  return code;
}

int cuGraphKernelNodeSetAttribute(Node *node, int id, const cudaLaunchAttributeValue *value) {
  const Launch *launch;
  int code = value && is_node_attribute(id) ? find_launch(node, &launch) : CUDA_ERROR_INVALID_VALUE;
  if (code) return code;
  cudaLaunchAttribute attributes[ATTRIBUTES];
  memcpy(attributes, launch->attributes, sizeof attributes);
  attributes[id] = (cudaLaunchAttribute){.id = id, .val = *value};
  return set_attributes(node, launch, attributes);
}

int cuGraphKernelNodeCopyAttributes(Node *to, const Node *from) {
  const Launch *old, *model;
  int code = find_launch(to, &old);
  if (!code) code = find_launch(from, &model);
  return code ? code : set_attributes(to, old, model->attributes);
}
