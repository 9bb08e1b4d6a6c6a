#include "tensorgrove/distributed/buckets.h"

#include "io/bind.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove::python {
namespace {

Any objects_of(const Buckets& buckets) {
  nb::dict objects;
  for (const ManifestItem& item : buckets.objects())
    objects[nb::str(item.label.data(), item.label.size())] = to_python(item.value);
  return {objects};
}

/// The results are copies of existing data, so no tensorclass runs `__post_init__` on them.
void bind_buffers(nb::module_& module) {
  module.def(
      "as_consolidated",
      [](const TensorDict& td, std::optional<at::Device> device, bool copy) {
        const bool is_ready = !copy && is_consolidated(td);
        return Any{wrapped_whole(is_ready ? td : consolidate(td, {.device = device}))};
      },
      "td"_a, "device"_a.none(), "copy"_a);
  module.def(
      "split_consolidated",
      [](const TensorDict& td) {
        return Any{nb::make_tuple(td->placement().buffer, wrapped_whole(hollowed(td)),
                                  offsets_in_buffer(td))};
      },
      "td"_a, "For a consolidated container, the arguments of `join_consolidated`.");
  module.def(
      "join_consolidated",
      [](const Tensor& buffer, const TensorDict& structure, const std::vector<int64_t>& offsets) {
        return Any{wrapped_whole(view_buffer(structure, buffer, offsets))};
      },
      "buffer"_a, "structure"_a, "offsets"_a);
}

}  // namespace

void bind_buckets(nb::module_& module) {
  nb::class_<Buckets>(module, "Buckets", "The leaves of a container as a few messages.")
      .def(nb::init<std::string, TensorDict, bool>(), "op"_a, "td"_a, "is_reduction"_a = false)
      .def("manifest", &Buckets::manifest)
      .def("objects", &objects_of, "The non-tensor entries, by their labels.")
      .def("pack", &Buckets::pack, "device"_a)
      .def("allocate", &Buckets::allocate, "device"_a, "objects"_a)
      .def(
          "pack_for_reduction",
          [](Buckets& self, const std::string& reduction, std::optional<int64_t> bucket_bytes,
             bool gets_result) {
            return self.pack_for_reduction(
                {.reduction = reduction, .bucket_bytes = bucket_bytes, .gets_result = gets_result});
          },
          "reduction"_a, "bucket_bytes"_a.none(), "gets_result"_a)
      .def("unpack", &Buckets::unpack);
  module.def(
      "check_agreement",
      [](const std::string& op, const std::string& name, const std::string& manifest,
         const std::string& other_name, const std::string& other_manifest, bool same_keys) {
        check_agreement(op.c_str(), {.name = name, .manifest = manifest},
                        {.name = other_name, .manifest = other_manifest},
                        same_keys ? Labels::Same : Labels::Shared);
      },
      "op"_a, "name"_a, "manifest"_a, "other_name"_a, "other_manifest"_a, "same_keys"_a = true);
  module.def(
      "without_lazy_stacks", [](const TensorDict& td) { return Any{wrapped_whole(dense(td))}; },
      "td"_a);
  module.def("count_tensors", [](const TensorDict& td) { return tensors_of(td).size(); }, "td"_a);
  bind_buffers(module);
}

}  // namespace tensorgrove::python
