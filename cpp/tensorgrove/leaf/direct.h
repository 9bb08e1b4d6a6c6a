#pragma once

#include <cstddef>

#include "tensorgrove/core/index.h"
#include "tensorgrove/core/shape.h"

/// The building blocks of the direct route, which works on a TensorImpl without calling ATen. Apart
/// from the queries at the top, use them only on tensors for which `Router::direct` holds.
namespace tensorgrove::leaf {

/// The host's object for `tensor`, or null if it has none.
inline void* wrapper_of(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj();
}
/// Whether it is a strided CPU tensor whose bytes are its values.
bool is_cpu_memory(const Tensor& tensor);
/// Whether `is_cpu_memory` holds, and autograd has nothing to record about the tensor.
bool is_plain(const Tensor& tensor);
/// The data pointer of the tensor's storage, or null if it has no storage.
const c10::DataPtr* memory_of(const Tensor& tensor);

Layout layout_of(const Tensor& tensor);

/// A new contiguous CPU tensor, uninitialised. A large one starts on huge pages if the system
/// allows, since faulting in small ones costs more than filling them.
Tensor allocate(c10::IntArrayRef sizes, at::ScalarType dtype);

/// A contiguous CPU tensor from element `offset` of `storage` on. To autograd it is not a view.
Tensor over(c10::Storage storage, int64_t offset, c10::IntArrayRef sizes, at::ScalarType dtype);

/// A view of `base` that autograd tracks, so that a later write into it carries gradients.
Tensor make_view(const Tensor& base, const Layout& layout);

inline c10::StorageImpl& storage_of(const Tensor& tensor) {
  return *tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

/// The start of the tensor's storage.
inline const std::byte* storage_bytes(const Tensor& tensor) {
  return static_cast<const std::byte*>(storage_of(tensor).data());
}
/// The same for writing. Counts as an in-place change of the tensor.
inline std::byte* written_storage_bytes(const Tensor& tensor) {
  tensor.unsafeGetTensorImpl()->bump_version();
  return static_cast<std::byte*>(storage_of(tensor).mutable_data());
}

/// The first element, or null if there is none. Throws if the tensor has no memory.
inline const std::byte* bytes(const Tensor& tensor) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  if (!storage || storage.data() == nullptr || tensor.numel() == 0) [[unlikely]]
    return static_cast<const std::byte*>(tensor.const_data_ptr());
  return storage_bytes(tensor) + (tensor.storage_offset() * tensor.element_size());
}
inline std::byte* mutable_bytes(const Tensor& tensor) {
  return static_cast<std::byte*>(tensor.mutable_data_ptr());
}

/// Whether to copy this many bytes on the calling thread, instead of with ATen's thread pool.
bool worth_copying_directly(size_t byte_count);

/// `count` rows of `size` contiguous bytes each. Strides are in bytes.
struct Rows {
  int64_t count;
  int64_t size;
  int64_t to_stride;
  int64_t from_stride;
};

/// Copies row `i` to row `i`.
void copy_rows(std::byte* to, const std::byte* from, const Rows& rows);
/// Copies row `picks[i]` to row `i`.
void gather_rows(std::byte* to, const std::byte* from, const Rows& rows, const int64_t* picks);
/// Copies row `i` to row `picks[i]`.
void scatter_rows(std::byte* to, const std::byte* from, const Rows& rows, const int64_t* picks);

/// Throws what autograd would throw for an in-place write of `source` into `target`.
void check_autograd_allows_write(const Tensor& target, const Tensor& source);

}  // namespace tensorgrove::leaf
