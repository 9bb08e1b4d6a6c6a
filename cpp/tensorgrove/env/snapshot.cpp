#include "tensorgrove/env/snapshot.h"

#include "tensorgrove/leaf/transfers.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {

ObjectArray snapshot(const ObjectArray& objects, const Path& key) {
  try {
    return leaf::clone(objects);
  } catch (const std::exception&) {
    // The error names this entry only if copying it fails again. Other errors, such as Ctrl-C, pass
    // unchanged.
    try {
      leaf::clone(objects);
    } catch (const std::exception& error) {
      fail(ErrorKind::Runtime, "rollout: each step is kept as a copy, but entry ", key,
           " cannot be copied. Leave it out, or give its class a __deepcopy__.\n", error.what());
    }
    throw;
  }
}

TensorDict snapshot(const TensorDict& td) {
  leaf::Transfers transfers{leaf::Router()};
  TensorDict result = snapshot(transfers, td);
  transfers.run();
  return result;
}

TensorDict snapshot(leaf::Transfers& transfers, const TensorDict& td,
                    std::optional<at::Device> device) {
  const auto copy = [&](const Tensor& tensor) {
    const Tensor moved = device ? transfers.to(tensor, {.device = device}) : Tensor();
    return moved.defined() && !moved.is_same(tensor) ? moved : transfers.clone(tensor);
  };
  try {
    return rebuild(td, {.op = "clone",
                        .tensor = copy,
                        .objects = [](const ObjectArray& array) { return leaf::clone(array); },
                        .device = device});
  } catch (const std::exception&) {
    // Copies entry by entry, to name the one that fails.
    for_each_stored(td, [](const Trail& trail, const Value& value) {
      if (value.is_non_tensor()) snapshot(as_non_tensor(value.node()).array(), trail.path());
    });
    throw;
  }
}

}  // namespace tensorgrove
