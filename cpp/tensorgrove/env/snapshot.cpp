#include "tensorgrove/env/snapshot.h"

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/map.h"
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
  try {
    return clone(td);
  } catch (const std::exception&) {
    // Copies entry by entry, to name the one that fails.
    for_each_stored(td, [](const Trail& trail, const Value& value) {
      if (value.is_non_tensor()) snapshot(as_non_tensor(value.node()).array(), trail.path());
    });
    throw;
  }
}

}  // namespace tensorgrove
