#include "tensorgrove/ops/map.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/operator.h"
#include "tensorgrove/leaf/transfers.h"
#include "tensorgrove/leaf/writes.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

TensorDict empty_below(const TensorDict& td, const Trail& trail) {
  if (td->is_lazy())
    return Lazy(td).map([&](const TensorDict& member) { return empty_below(member, trail); });
  Entries entries = outlined(td)->entries();
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    value = value.is_nested() ? empty_below(value.node(), here) : Value();
  });
  entries.compact();
  return make_node(td->header, std::move(entries));
}

TensorDict untagged(const TensorDict& td, bool retain_none, const Trail& trail) {
  const Schema* schema = retain_none ? tensorclass_of(td->header.tag) : nullptr;
  const std::vector<Key> fields = schema != nullptr ? schema->fields : std::vector<Key>();
  Header header = td->header;
  header.tag = {};
  Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    if (value.is_nested()) value = untagged(value.node(), retain_none, here);
  });
  for (const Key& field : fields) {
    if (entries.find(field) == nullptr) entries.append(field, non_tensor(Object(), header));
  }
  return make_node(std::move(header), std::move(entries));
}

}  // namespace

TensorDict clone(const TensorDict& td) {
  leaf::Transfers transfers{leaf::Router()};
  TensorDict result =
      rebuild(td, {.op = "clone",
                   .tensor = [&](const Tensor& tensor) { return transfers.clone(tensor); },
                   .objects = [](const ObjectArray& array) { return leaf::clone(array); }});
  transfers.run();
  return result;
}

TensorDict copy(const TensorDict& td) {
  return rebuild(td, {.op = "copy", .tensor = [](const Tensor& tensor) { return tensor; }});
}

TensorDict detach(const TensorDict& td) {
  const leaf::Router router;
  const auto detach_tensor = [&](const Tensor& tensor) { return leaf::detach(router, tensor); };
  return inherit_lock(rebuild(td, {.op = "detach", .tensor = detach_tensor}), td);
}

TensorDict contiguous(const TensorDict& td, bool canonical) {
  if (!Value(td).is_nested()) return td;
  const leaf::Router router;
  const auto pack = [&](const Tensor& tensor) {
    Tensor packed = leaf::contiguous(router, tensor);
    if (!canonical || packed.is_nested() ||
        packed.strides() == c10::IntArrayRef(Layout::contiguous(packed.sizes()).strides))
      return packed;
    return leaf::Operator("clone")(router, {packed},
                                   {{"memory_format", at::MemoryFormat::Contiguous}});
  };
  const auto pack_objects = [](const ObjectArray& array) {
    return array.layout().is_contiguous() ? array : leaf::copy(array);
  };
  return rebuild(dense(td), {.op = "contiguous", .tensor = pack, .objects = pack_objects});
}

TensorDict to_tensordict(const TensorDict& td, bool retain_none) {
  return Value(td).is_nested() ? untagged(clone(dense(td)), retain_none, Trail()) : clone(td);
}

TensorDict pin_memory(const TensorDict& td) {
  const leaf::Router router;
  const leaf::Operator pin("pin_memory");
  return apply(td, [&](const Tensor& tensor) { return pin(router, {tensor}); }, "pin_memory");
}

TensorDict view(const TensorDict& td, at::ScalarType dtype, const std::optional<Shape>& batch) {
  const leaf::Router router;
  const leaf::Operator reinterpret("view");
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    return reinterpret(router, {values[0].tensor(), dtype});
  };
  return apply_op(td, {}, on_leaf, {.op = "view", .batch = batch});
}

TensorDict filter_non_tensor_data(const TensorDict& td) {
  return filter(
      td, [](const Site&, const Value& value) { return value.is_tensor(); }, DropEmpty::IfEmptied);
}

TensorDict to(const TensorDict& td, const Destination& destination) {
  const bool only_moves = !destination.dtype && !destination.memory_format;
  if (only_moves && (!destination.device || destination.device == td->header.device)) return td;
  if (only_moves && is_consolidated(td)) return move_consolidated(td, destination);
  leaf::Transfers transfers{leaf::Router()};
  const auto move = [&](const Tensor& tensor) { return transfers.to(tensor, destination); };
  // If the result shares its tensors with `td`, it must share the non-tensor data too.
  const auto move_objects = [&](const ObjectArray& array) {
    const Tensor first = first_tensor(td);
    const bool stays = only_moves && first.defined() && destination.device == first.device();
    return stays ? array : leaf::copy(array);
  };
  const TensorDict result = rebuild(
      td, {.op = "to", .tensor = move, .objects = move_objects, .device = destination.device});
  transfers.run();
  return inherit_lock(result, td);
}

TensorDict to(const TensorDict& td,
              c10::function_ref<Destination(const Trail&, const Tensor&)> destination_of,
              std::optional<at::Device> device) {
  leaf::Transfers transfers{leaf::Router()};
  const auto move = [&](const Site& site, c10::ArrayRef<Value> values) -> Value {
    Destination destination = destination_of(site.trail, values[0].tensor());
    // Else `apply` would move the result again, before it has its values.
    if (device) destination.device = device;
    return leaf::naming_entry("to", site.trail,
                              [&] { return transfers.to(values[0].tensor(), destination); });
  };
  const TensorDict result =
      apply(td, {}, move,
            {.op = "to", .device = std::make_optional(device), .drop_empty = DropEmpty::Never});
  transfers.run();
  return inherit_lock(result, td);
}

TensorDict cast_like(const TensorDict& td, const TensorDict& model) {
  leaf::Transfers transfers{leaf::Router()};
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    if (!values[1].is_tensor()) return values[0];
    const Tensor& like = values[1].tensor();
    return transfers.to(values[0].tensor(), {.device = like.device(), .dtype = like.scalar_type()});
  };
  TensorDict result = apply_op(td, Value(model), on_leaf,
                               {.op = "to",
                                .device = std::make_optional(model->header.device),
                                .pairing = Pairing::FirstOrMissing});
  transfers.run();
  return result;
}

TensorDict empty(const TensorDict& td, bool recurse) {
  if (!Value(td).is_nested()) return copy(td);
  if (recurse) return empty_below(td, Trail());
  return td->is_lazy() ? Lazy(td).map([](const TensorDict& member) { return empty(member); })
                       : make_node(td->header);
}

void fill_(const Value& value, const at::Scalar& scalar) {
  const leaf::Router router;
  leaf::Writes writes("fill_", router);
  const auto plan = [&](const Trail& trail, const Value& leaf) {
    if (leaf.is_tensor()) writes.add_fill(trail, leaf.tensor(), scalar);
  };
  std::vector<StoreChange> stores;
  const auto on_store = [&](const TensorDict& store) {
    stores.push_back({.store = store,
                      .kind = StoreChange::Kind::Arithmetic,
                      .apply = [&](const TensorDict& draft) { fill_(draft, scalar); }});
  };
  value.is_node() ? for_each_stored(value.node(), plan, {}, on_store) : plan(Trail(), value);
  commit(stores);
  writes.commit();
}

TensorDict zero_(const TensorDict& td) {
  fill_(td, 0);
  return td;
}

}  // namespace tensorgrove
