#include <ATen/ops/empty_strided.h>

#include <cstring>

#include "api/api.h"
#include "runtime/paths.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/storage/placement.h"

namespace tensorgrove::python {
namespace {

/// Whether only its container, and one snapshot of that, can reach `tensor`. Any other holder may
/// be in the same pickle, and must then get the same object back.
bool is_private(const Tensor& tensor) {
  const nb::handle wrapper = static_cast<PyObject*>(leaf::wrapper_of(tensor));
  if (!wrapper.is_valid()) return tensor.use_count() == 2;
  static const nb::handle plain_class = nb::object(torch_module().attr("Tensor")).release();
  return tensor.use_count() == 3 && Py_REFCNT(wrapper.ptr()) == 1 &&
         wrapper.type().is(plain_class) && !is_true(nb::getattr(wrapper, "__dict__"));
}

bool is_in_shared_memory(const Tensor& tensor) {
  return !tensor.storage().resizable() && storage::window_of(tensor) == nullptr &&
         is_true(to_python(tensor).attr("is_shared")());
}

nb::object as_tuple(c10::IntArrayRef sizes) {
  nb::list list;
  for (const int64_t size : sizes) list.append(size);
  return nb::tuple(list);
}

/// The elements from the first to the last.
int64_t span_of(const Tensor& tensor) {
  int64_t span = 1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    span += (tensor.size(dim) - 1) * tensor.stride(dim);
  return tensor.numel() == 0 ? 0 : span;
}

/// dtype, shape, strides or None, and bytes. torch's own way costs a small `torch.save` for each
/// tensor, and takes all of the storage that a view lies in.
nb::object packed(const Tensor& given) {
  const Tensor tensor = span_of(given) > given.numel() ? given.contiguous() : given;
  return nb::make_tuple(
      tensor.scalar_type(), as_tuple(tensor.sizes()),
      tensor.is_contiguous() ? nb::none() : as_tuple(tensor.strides()),
      nb::bytes(tensor.const_data_ptr(), span_of(tensor) * tensor.element_size()));
}

Tensor unpacked(nb::handle parts) {
  const at::ScalarType dtype = as_dtype(nb::object(parts[0]));
  const c10::DimVector sizes = as_sizes(nb::object(parts[1]));
  const nb::object strides = parts[2];
  const auto bytes = nb::cast<nb::bytes>(parts[3]);
  check_sizes("unpickle", to_shape(sizes));
  Tensor tensor = strides.is_none() ? leaf::allocate(sizes, dtype)
                                    : at::empty_strided(sizes, as_sizes(strides), dtype);
  if (!leaf::is_cpu_memory(tensor) || tensor.storage().nbytes() != bytes.size())
    fail(ErrorKind::Value, "a pickled tensor of shape ", tensor.sizes(), " cannot have ",
         bytes.size(), " bytes");
  if (bytes.size() > 0) std::memcpy(leaf::mutable_bytes(tensor), bytes.data(), bytes.size());
  return tensor;
}

bool is_worth_packing(const leaf::Router& router, const Tensor& tensor) {
  const storage::Window* window = storage::window_of(tensor);
  if (window != nullptr && leaf::wrapper_of(tensor) == nullptr) return false;  // its class decides
  // torch cannot unpickle its own tensors of the newer dtypes.
  const bool is_newer = tensor.scalar_type() > at::kBFloat16 || tensor.dtype() == at::kComplexHalf;
  if (is_newer && window == nullptr && router.readable(tensor) && !router.hosted(tensor) &&
      !tensor.requires_grad())
    return !is_in_shared_memory(tensor);
  return router.direct(tensor) && is_private(tensor) && !is_in_shared_memory(tensor);
}

nb::dict pack_entries(const TensorDict& td) {
  const Entries entries = td->is_lazy() ? Entries() : td->entries();
  const leaf::Router router;
  nb::dict dict;
  for (size_t at = 0; at < entries.size(); ++at) {
    const Tensor& tensor = entries.value(at).tensor();
    const bool packs = tensor.defined() && is_worth_packing(router, tensor);
    dict[to_python(entries.key(at))] = packs ? packed(tensor) : to_python(entries.value(at));
  }
  return dict;
}

nb::dict unpack_entries(const nb::dict& packed_entries) {
  nb::dict dict;
  for (const auto [key, value] : packed_entries)
    dict[key] = PyTuple_CheckExact(value.ptr()) ? to_python(unpacked(value)) : nb::borrow(value);
  return dict;
}

Any placement_of(const TensorDict& td) {
  const bool is_whole = is_consolidated(td);
  const std::filesystem::path folder = storage::folder_of(td);
  return {nb::make_tuple(is_whole ? wrapped_whole(without_data(td)) : to_python(td),
                         is_whole ? to_python(td->placement().buffer) : nb::none(),
                         is_whole ? as_tuple(offsets_in_buffer(td)) : nb::none(),
                         td->placement().is_mapped,
                         folder.empty() ? std::nullopt : std::optional(folder))};
}

void place(const TensorDict& td, const std::optional<Tensor>& buffer,
           const std::optional<std::vector<int64_t>>& offsets, bool is_mapped,
           const std::optional<std::filesystem::path>& folder) {
  if (buffer) {
    const Placement placement = td->placement();
    const bool was_locked = td->locked();
    td->set_locked(false);
    const TensorDict views = view_buffer(td, *buffer, offsets.value_or(plan_buffer(td).offsets));
    become("consolidate", td, unlock_(views));
    if (was_locked) (placement.is_shared ? lock_as_shared : lock_)(td);
    td->placement().buffer = *buffer;
  }
  td->placement().is_mapped = is_mapped && td->locked();
  if (folder) storage::tie_again(td, *folder);
}

}  // namespace

nb::object wrapped_whole(const TensorDict& td) {
  for (const TensorDict& node : nodes_of(td)) wrapped(node);
  return wrapped(td);
}

void bind_pickling(nb::module_& module, const Type& type) {
  module.def("pack_entries", &pack_entries, "td"_a);
  module.def(
      "pack_tensor",
      [](const Tensor& tensor) {
        if (!leaf::is_cpu_memory(tensor)) fail(ErrorKind::Type, "expected a plain CPU tensor");
        return Any{packed(tensor)};
      },
      "tensor"_a);
  module.def("unpack_tensor", &unpacked, "parts"_a);
  module.def("unpack_entries", &unpack_entries, "entries"_a);
  module.def("placement_of", &placement_of, "td"_a,
             "The container whose raw state to pickle, and then the arguments of `place`.");
  module.def("place", &place, "td"_a, "buffer"_a.none(), "offsets"_a.none(), "is_mapped"_a,
             "folder"_a.none());
  type.def("_twin", [](const TensorDict& self) {
    const TensorDict twin = inherit_sharing(inherit_lock(copy(self), self), self);
    twin->placement() = self->placement();
    return Any{wrapped_whole(twin)};
  });
}

}  // namespace tensorgrove::python
