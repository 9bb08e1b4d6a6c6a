#include "containers/bind.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/ragged.h"
#include "tensorgrove/print/describe.h"

namespace tensorgrove::python {
namespace {

Repeats as_repeats(bool count_duplicates) {
  return count_duplicates ? Repeats::Count : Repeats::Skip;
}

Any entry_class(const TensorDict& self, const Path& key) {
  if (const auto [store, rest] = find_store(self, key); store.defined())
    return entry_class(outlined(store), Path(rest));
  const bool is_stacked_tensor = find_stack(self, key).first.defined() &&
                                 lists(self, key, {.nested = true, .leaves_only = true});
  return {is_stacked_tensor ? torch_module().attr("Tensor")
                            : class_of(self.at(key, "entry_class"))};
}

std::vector<Path> sorted_keys(const TensorDict& self) {
  std::vector<Key> keys = keys_of(self);
  std::ranges::sort(keys, {}, &Key::text);
  return {keys.begin(), keys.end()};
}

}  // namespace

void bind_properties(const Type& type) {
  for (const auto& [name, kind] :
       {std::pair{"is_cpu", at::kCPU}, {"is_cuda", at::kCUDA}, {"is_meta", at::kMeta}}) {
    type.property(name, "Whether `device` is set, and of this type.",
                  [wanted = kind](const TensorDict& self) {
                    return self->header.device && self->header.device->type() == wanted;
                  });
  }
  type.property("depth", "How many tensordicts deep the deepest leaf is.",
                [](const TensorDict& self) { return depth(outlined(self)); })
      .property("sorted_keys", "The top-level keys, sorted.", &sorted_keys)
      .def("is_floating_point", &is_floating_point,
           "Whether every tensor has a floating-point dtype.")
      .def(
          "is_contiguous",
          [](const TensorDict& self) {
            const leaf::Router router;
            return !has_lazy(self) &&
                   std::ranges::all_of(tensors_of(self), [&](const Tensor& tensor) {
                     if (router.direct(tensor)) return tensor.is_contiguous();
                     return is_true(to_python(tensor).attr("is_contiguous")());
                   });
          },
          "Whether every tensor is contiguous, and there is no lazy stack.")
      .def(
          "is_non_tensor",
          [](const TensorDict& self, const Path& key) {
            if (!self.contains(key) && tensorclass_of(self->header.tag) == nullptr)
              self.at(key, "is_non_tensor");
            return lists(self, key,
                         {.nested = true, .leaves_only = true, .is_leaf = &Value::is_non_tensor});
          },
          "key"_a, "Whether the entry under `key` is non-tensor data.")
      .def("entry_class", &entry_class, "key"_a, "The class of the entry under `key`.")
      .def("get_item_shape", &item_shape, "key"_a,
           "The shape of the entry under `key`, with -1 where it varies.")
      .def(
          "bytes",
          [](const TensorDict& self, bool count) {
            return count_bytes(outlined(self), as_repeats(count));
          },
          nb::kw_only(), "count_duplicates"_a = true,
          "The bytes in all tensors and their gradients.")
      .def(
          "param_count",
          [](const TensorDict& self, bool count) {
            return count_elements(outlined(self), as_repeats(count));
          },
          nb::kw_only(), "count_duplicates"_a = true, "The number of elements in all tensors.")
      .def(
          "data_ptr",
          [](const TensorDict& self, bool storage) { return data_ptr(in_memory(self), storage); },
          nb::kw_only(), "storage"_a = false, "The address of each tensor, or of its storage.");
}

}  // namespace tensorgrove::python
