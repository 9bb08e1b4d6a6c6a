#include "capture/bind.h"
#include "collectors/bind.h"
#include "envs/bind.h"
#include "episodes/bind.h"
#include "io/bind.h"
#include "replay/bind.h"
#include "returns/bind.h"
#include "runtime/collector.h"
#include "runtime/errors.h"
#include "runtime/fields.h"
#include "runtime/functions.h"
#include "runtime/numpy_api.h"
#include "specs/bind.h"

NB_MODULE(_C, module) {
  using namespace tensorgrove::python;
  module.doc() = "The compiled core of tensorgrove. Private: use the package's own names.";
  // Our classes live as long as the process, and so do their methods and schemas.
  nb::set_leak_warnings(false);
  import_numpy();
  install_errors(module);
  install_host();
  install_schema(module);
  install_container(module);

  bind_settings(module);
  bind_constructors(module, container_type);
  bind_batch_size(container_type);
  bind_subscript(module, container_type);
  bind_entries(container_type);
  bind_keys(container_type);
  bind_shapes(container_type);
  bind_leaves(container_type);
  bind_apply(container_type);
  bind_casts(container_type);
  bind_arithmetic(container_type);
  bind_reductions(container_type);
  bind_stacks(container_type);
  bind_gradients(container_type);
  bind_placement(container_type);
  bind_packing(module, container_type);
  bind_properties(container_type);
  bind_fields(module, container_type);
  bind_to_python(module, container_type);
  bind_pickling(module, container_type);
  bind_shortcuts(module);
  bind_parameters(module);
  bind_buckets(module);
  bind_storage(module);
  bind_stores(module);
  bind_tables(module);
  bind_nn(module);
  bind_specs(module);
  bind_composite(module);
  bind_capture(module);
  bind_env(module);
  bind_rollout(module);
  bind_batches(module);
  bind_transformed_env(module);
  bind_transforms(module);
  bind_native(module);
  bind_adapter(module);
  bind_returns(module);
  bind_episodes(module);
  bind_replay(module);
  bind_collectors(module);
  install_collector();
  complete_functions(module);
  install_global_lock(module);
}
