#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided_ops.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "containers/bind.h"
#include "runtime/paths.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/borrowed.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/overlap.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/replace_contents.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::python {
namespace {

/// Tensors of at least this many bytes are pickled out of band. Ray does not align smaller buffers
/// well enough to be used without a copy, and each would keep a whole object in its store alive.
constexpr size_t kMinOutOfBandBytes = 2048;

/// Whether `tensor` has no state in Python: no subclass, and no attributes.
bool has_no_python_state(const Tensor& tensor) {
  const nb::handle wrapper = static_cast<PyObject*>(leaf::wrapper_of(tensor));
  static const nb::handle plain_class = nb::object(torch_module().attr("Tensor")).release();
  return !wrapper.is_valid() ||
         (wrapper.type().is(plain_class) && !is_true(nb::getattr(wrapper, "__dict__")));
}

/// Whether only its container refers to `tensor`. Another owner may
/// be in the same pickle, and must then get the same object back.
bool has_no_other_owner(const Tensor& tensor) {
  const nb::handle wrapper = static_cast<PyObject*>(leaf::wrapper_of(tensor));
  if (!wrapper.is_valid()) return tensor.use_count() == 1;
  return tensor.use_count() == 2 && Py_REFCNT(wrapper.ptr()) == 1 && has_no_python_state(tensor);
}

bool is_in_shared_memory(const Tensor& tensor) {
  return !tensor.storage().resizable() && storage::window_of(tensor) == nullptr &&
         is_true(to_python(tensor).attr("is_shared")());
}

/// The number of bytes of storage from the first element of `tensor` to past its last.
size_t spanned_bytes(const Tensor& tensor) {
  const leaf::Span span = leaf::span_of(tensor);
  return span.end - span.begin;
}

/// A zero-copy `pickle.PickleBuffer` of the tensor. It is read-only, so that in band it is stored
/// as `bytes`, and out of band one reader cannot change the data of another.
nb::object pickle_buffer(const Tensor& tensor, size_t size) {
  const nb::capsule owner(new c10::Storage(tensor.storage()), [](void* storage) noexcept {
    delete static_cast<c10::Storage*>(storage);
  });
  nb::ndarray<nb::memview, const uint8_t> view(tensor.const_data_ptr(), {size}, owner);
  return nb::module_::import_("pickle").attr("PickleBuffer")(view.cast());
}

/// A tuple of dtype, shape, strides or None, and bytes. torch's own pickling calls `torch.save` for
/// each tensor, which is slow, and saves the whole storage of a view.
nb::object packed(const Tensor& given, bool lends) {
  const Tensor tensor = spanned_bytes(given) > given.nbytes() ? given.contiguous() : given;
  const size_t size = spanned_bytes(tensor);
  return nb::make_tuple(tensor.scalar_type(), tuple_of(tensor.sizes()),
                        tensor.is_contiguous() ? nb::none() : tuple_of(tensor.strides()),
                        lends && size >= kMinOutOfBandBytes
                            ? pickle_buffer(tensor, size)
                            : nb::bytes(tensor.const_data_ptr(), size));
}

/// The memory of a pickled tensor. In-band data is `bytes`, which gets no lender and so is copied.
leaf::Loan loan_of(nb::handle buffer) {
  if (PyBytes_CheckExact(buffer.ptr())) {
    const auto bytes = nb::borrow<nb::bytes>(buffer);
    return {.memory = {static_cast<const std::byte*>(bytes.data()), bytes.size()}, .lender = {}};
  }
  const nb::object view = own(PyMemoryView_FromObject(buffer.ptr()));
  const Py_buffer* bytes = PyMemoryView_GET_BUFFER(view.ptr());
  if (PyBuffer_IsContiguous(bytes, 'C') == 0)
    fail(ErrorKind::Value, "the buffer of a pickled tensor must be contiguous");
  return {.memory = {static_cast<const std::byte*>(bytes->buf), static_cast<size_t>(bytes->len)},
          .lender = as_object(view)};
}

Tensor unpacked(nb::handle parts) {
  const at::ScalarType dtype = as_dtype(nb::object(parts[0]));
  const c10::DimVector sizes = as_sizes(nb::object(parts[1]));
  const nb::object strides = parts[2];
  const nb::object buffer = parts[3];
  const leaf::Loan loan = loan_of(buffer);
  const std::span<const std::byte> bytes = loan.memory;
  check_sizes("unpickle", to_shape(sizes));
  Tensor tensor = strides.is_none() ? leaf::allocate(sizes, dtype)
                                    : aten::make<at::_ops::empty_strided>(
                                          dtype, c10::fromIntArrayRefSlow(sizes),
                                          c10::fromIntArrayRefSlow(as_sizes(strides)));
  if (!leaf::is_cpu_memory(tensor) || tensor.storage().nbytes() != bytes.size())
    fail(ErrorKind::Value, "a pickled tensor of shape ", tensor.sizes(), " cannot have ",
         bytes.size(), " bytes");
  if (bytes.empty() || (loan.lender && leaf::borrow(tensor, loan))) return tensor;
  std::memcpy(leaf::mutable_bytes(tensor), bytes.data(), bytes.size());
  return tensor;
}

bool is_worth_packing(const leaf::Router& router, const Tensor& tensor) {
  const storage::Window* window = storage::window_of(tensor);
  if (window != nullptr && leaf::wrapper_of(tensor) == nullptr)
    return false;  // pickled by its class
  // torch cannot unpickle its own tensors of the newer dtypes.
  const bool is_newer = tensor.scalar_type() > at::kBFloat16 || tensor.dtype() == at::kComplexHalf;
  if (is_newer && window == nullptr && router.readable(tensor) && !router.hosted(tensor) &&
      !tensor.requires_grad())
    return !is_in_shared_memory(tensor);
  return router.direct(tensor) && has_no_other_owner(tensor) && !is_in_shared_memory(tensor);
}

bool is_worth_lending(const leaf::Router& router, const Tensor& tensor) {
  return router.readable(tensor) && !router.hosted(tensor) && !tensor.requires_grad() &&
         tensor.nbytes() >= kMinOutOfBandBytes && storage::window_of(tensor) == nullptr &&
         has_no_python_state(tensor) && !is_in_shared_memory(tensor);
}

/// `lend` pickles out of band a tensor that may have other owners. It is None before protocol 5.
nb::object pack_entry(const leaf::Router& router, const Value& value, nb::handle lend) {
  const Tensor& tensor = value.tensor();
  if (!tensor.defined()) return to_python(value);
  if (is_worth_packing(router, tensor)) return packed(tensor, !lend.is_none());
  if (!lend.is_none() && is_worth_lending(router, tensor)) return lend(to_python(value));
  return to_python(value);
}

nb::dict pack_entries(const TensorDict& td, nb::handle lend) {
  const Entries entries = td->is_lazy() ? Entries() : td->entries();
  const leaf::Router router;
  nb::dict dict;
  for (size_t at = 0; at < entries.size(); ++at)
    dict[to_python(entries.key(at))] = pack_entry(router, entries.value(at), lend);
  return dict;
}

nb::dict unpack_entries(const nb::dict& packed_entries) {
  nb::dict dict;
  for (const auto [key, value] : packed_entries)
    dict[key] = PyTuple_CheckExact(value.ptr()) ? to_python(unpacked(value)) : nb::borrow(value);
  return dict;
}

Any placement_of(const TensorDict& td) {
  if (td->is_store()) return placement_of(as_store(td).read(Path(), Copy::Writable));
  const bool has_buffer = is_consolidated(td);
  const std::filesystem::path folder = storage::folder_of(td);
  return {nb::make_tuple(has_buffer ? wrapped_whole(without_data(td)) : to_python(td),
                         has_buffer ? to_python(td->placement().buffer) : nb::none(),
                         has_buffer ? tuple_of(offsets_in_buffer(td)) : nb::none(),
                         td->placement().is_mapped,
                         folder.empty() ? std::nullopt : std::optional(folder))};
}

/// Whether leaves of two dtypes lie in one storage, as in the rows of a consolidated container.
/// A whole consolidated container and a mapped tensor do not count: they pickle in their own way.
bool mixes_dtypes(const TensorDict& td) {
  std::unordered_set<const void*> buffers;
  for (const TensorDict& node : nodes_of(td)) {
    if (node->is_store()) return false;
    if (is_consolidated(node)) buffers.insert(leaf::memory_of(node->placement().buffer));
  }
  std::unordered_map<const void*, at::ScalarType> dtypes;
  return std::ranges::any_of(tensors_of(td), [&](const Tensor& tensor) {
    const void* memory = leaf::memory_of(tensor);
    return memory != nullptr && !buffers.contains(memory) &&
           storage::window_of(tensor) == nullptr &&
           dtypes.emplace(memory, tensor.scalar_type()).first->second != tensor.scalar_type();
  });
}

void place(const TensorDict& td, const std::optional<Tensor>& buffer,
           const std::optional<std::vector<int64_t>>& offsets, bool is_mapped,
           const std::optional<std::filesystem::path>& folder) {
  if (buffer) {
    const Placement placement = td->placement();
    const bool was_locked = td->locked();
    td->set_locked(false);
    const TensorDict views = view_buffer(td, *buffer, offsets.value_or(plan_buffer(td).offsets));
    replace_contents("consolidate", td, unlock_(views));
    if (was_locked) (placement.is_shared ? lock_as_shared : lock_)(td);
    td->placement().buffer = *buffer;
  }
  td->placement().is_mapped = is_mapped && td->locked();
  if (folder) td->placement().folder = std::make_shared<const std::string>(*folder);
}

Any text_link(const TensorDict& leaf) {
  const std::optional<storage::TextLink> link = storage::link_of(leaf);
  if (!link) return {nb::none()};
  return {nb::make_tuple(link->description.dump(), link->path, link->descriptor)};
}

/// Moves non-tensor data to shared memory, as torch does with the tensors that it sends to another
/// process. Does nothing if all tensors are private mappings of files, which are not shared.
void share_text_for_sending(const TensorDict& td) {
  const auto is_data = [](const TensorDict& node) { return node->kind() == Node::Kind::NonTensor; };
  const auto will_be_shared = [](const Tensor& tensor) {
    const storage::Window* window = storage::window_of(tensor);
    return window == nullptr || window->region->is_shared();
  };
  if (std::ranges::any_of(nodes_of(td), is_data) &&
      std::ranges::any_of(tensors_of(td), will_be_shared))
    storage::share_text(td, /*replaces_refusals=*/false);
}

/// Puts clones in `deepcopy`'s memo, which is far faster than torch's own copy. They are the same
/// for a plain tensor that is all of a storage which nothing else has.
void clone_into_memo(const nb::dict& entries, const nb::dict& memo) {
  const leaf::Router router;
  for (const nb::handle entry : entries.values()) {
    if (!is_tensor(entry)) continue;
    const Tensor& tensor = as_tensor(entry);
    if (!router.direct(tensor) || tensor.grad().defined() ||
        !tensor.is_non_overlapping_and_dense() || tensor.storage().use_count() > 1 ||
        tensor.storage().nbytes() != tensor.nbytes() || !has_no_python_state(tensor))
      continue;
    const nb::int_ id(reinterpret_cast<uintptr_t>(entry.ptr()));
    if (!memo.contains(id)) memo[id] = to_python(leaf::clone(router, tensor));
  }
}

}  // namespace

nb::object wrapped_whole(const TensorDict& td) {
  for (const TensorDict& node : nodes_of(td)) wrapped(node);
  return wrapped(td);
}

void bind_pickling(nb::module_& module, const Type& type) {
  module.def("pack_entries", &pack_entries, "td"_a, "lend"_a.none());
  module.def("mixes_dtypes", &mixes_dtypes, "td"_a);
  module.def("clone_into_memo", &clone_into_memo, "entries"_a, "memo"_a);
  module.def(
      "is_worth_lending",
      [](const Tensor& tensor) { return is_worth_lending(leaf::Router(), tensor); }, "tensor"_a);
  module.def(
      "pack_tensor",
      [](const Tensor& tensor, bool lends) {
        if (!leaf::is_cpu_memory(tensor)) fail(ErrorKind::Type, "expected a plain CPU tensor");
        return Any{packed(tensor, lends)};
      },
      "tensor"_a, "lends"_a = false);
  module.def("unpack_tensor", &unpacked, "parts"_a);
  module.def("unpack_entries", &unpack_entries, "entries"_a);
  module.def("placement_of", &placement_of, "td"_a,
             "The container whose raw state to pickle, and then the arguments of `place`.");
  module.def("place", &place, "td"_a, "buffer"_a.none(), "offsets"_a.none(), "is_mapped"_a,
             "folder"_a.none());
  module.def("text_link", &text_link, "leaf"_a, "None, or the other arguments of `follow_link`.");
  module.def(
      "follow_link",
      [](const TensorDict& leaf, const std::string& description, const std::filesystem::path& path,
         int descriptor) {
        storage::follow_link(leaf, {storage::Json::parse(description), path, descriptor});
      },
      "leaf"_a, "description"_a, "path"_a, "descriptor"_a);
  module.def(
      "share_text",
      [](const TensorDict& td) { storage::share_text(td, /*replaces_refusals=*/false); }, "td"_a);
  module.def("share_text_for_sending", &share_text_for_sending, "td"_a);
  type.def("_twin", [](const TensorDict& self) {
    const TensorDict duplicate = inherit_sharing(inherit_lock(copy(self), self), self);
    duplicate->placement() = self->placement();
    return Any{wrapped_whole(duplicate)};
  });
}

}  // namespace tensorgrove::python
