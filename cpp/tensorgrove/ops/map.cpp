#include "tensorgrove/ops/map.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/writes.h"
#include "tensorgrove/ops/rebuild.h"

namespace tensorgrove {
namespace {

ObjectArray share(const ObjectArray& array) { return array; }

TensorDict empty_below(const TensorDict& td, const Trail& trail) {
  Entries entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    Value& value = entries.value(i);
    value = value.is_nested() ? empty_below(value.node(), Trail(trail, entries.key(i))) : Value();
  }
  entries.compact();
  return make_node(td->header, std::move(entries));
}

void plan_fill(leaf::Writes& writes, const Value& value, const at::Scalar& scalar,
               const Trail& trail) {
  if (value.is_tensor()) return writes.add_fill(trail, value.tensor(), scalar);
  const Entries entries = value.node()->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    plan_fill(writes, entries.value(i), scalar, Trail(trail, entries.key(i)));
  }
}

}  // namespace

TensorDict clone(const TensorDict& td) {
  const leaf::Router router;
  return rebuild(td, {.op = "clone",
                      .tensor = [&](const Tensor& tensor) { return leaf::clone(router, tensor); },
                      .objects = [](const ObjectArray& array) { return leaf::clone(array); }});
}

TensorDict copy(const TensorDict& td) {
  return rebuild(
      td, {.op = "copy", .tensor = [](const Tensor& tensor) { return tensor; }, .objects = share});
}

TensorDict detach(const TensorDict& td) {
  const leaf::Router router;
  const auto cut_off = [&](const Tensor& tensor) { return leaf::detach(router, tensor); };
  return inherit_lock(rebuild(td, {.op = "detach", .tensor = cut_off, .objects = share}), td);
}

TensorDict contiguous(const TensorDict& td) {
  const leaf::Router router;
  const auto pack = [&](const Tensor& tensor) { return leaf::contiguous(router, tensor); };
  return rebuild(td, {.op = "contiguous", .tensor = pack, .objects = leaf::copy});
}

TensorDict to(const TensorDict& td, const Destination& destination) {
  if (!destination.dtype && (!destination.device || destination.device == td->header.device))
    return td;
  const leaf::Router router;
  const auto move = [&](const Tensor& tensor) { return leaf::to(router, tensor, destination); };
  return inherit_lock(
      rebuild(td,
              {.op = "to", .tensor = move, .objects = leaf::copy, .device = destination.device}),
      td);
}

TensorDict empty(const TensorDict& td, bool recurse) {
  return recurse ? empty_below(td, Trail()) : make_node(td->header);
}

void fill_(const Value& value, const at::Scalar& scalar) {
  const leaf::Router router;
  leaf::Writes writes("fill_", router);
  plan_fill(writes, value, scalar, Trail());
  writes.commit();
}

TensorDict zero_(const TensorDict& td) {
  fill_(td, 0);
  return td;
}

}  // namespace tensorgrove
