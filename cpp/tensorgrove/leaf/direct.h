#pragma once

#include <cstddef>

#include "tensorgrove/core/index.h"
#include "tensorgrove/core/shape.h"

/// The parts of the direct route: the only code that touches a TensorImpl. Apart from the
/// queries at the top, use it only on tensors that a Router has cleared.
namespace tensorgrove::leaf {

/// The host's object for `tensor`, or null if it has none.
void* wrapper_of(const Tensor& tensor);
/// Whether it is a strided CPU tensor whose bytes are its values.
bool is_cpu_memory(const Tensor& tensor);
/// Whether, besides, autograd has nothing to record about it.
bool is_plain(const Tensor& tensor);
/// What owns the memory of its storage, or null if it has none.
const c10::DataPtr* memory_of(const Tensor& tensor);

Layout layout_of(const Tensor& tensor);

/// A new contiguous CPU tensor, uninitialised.
Tensor allocate(c10::IntArrayRef sizes, at::ScalarType dtype);

/// A contiguous CPU tensor from element `offset` of `storage` on. It is no view to autograd.
Tensor over(c10::Storage storage, int64_t offset, c10::IntArrayRef sizes, at::ScalarType dtype);

/// A view of `base` that autograd tracks, so that a later write into it carries gradients.
Tensor make_view(const Tensor& base, const Layout& layout);

/// The start of the tensor's storage.
const std::byte* storage_bytes(const Tensor& tensor);
/// The same for writing. Counts as an in-place change of the tensor.
std::byte* written_storage_bytes(const Tensor& tensor);

inline const std::byte* bytes(const Tensor& tensor) {
  return static_cast<const std::byte*>(tensor.const_data_ptr());
}
inline std::byte* mutable_bytes(const Tensor& tensor) {
  return static_cast<std::byte*>(tensor.mutable_data_ptr());
}

/// Whether one thread should copy this much, or leave it to ATen's pool.
bool worth_copying_directly(size_t byte_count);

/// `count` runs of `size` bytes. Strides are in bytes.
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

/// Starts a large fresh tensor on huge pages, since faulting in small ones costs more than filling
/// them. A hint that the system may ignore.
void prefer_huge_pages(const Tensor& tensor);

}  // namespace tensorgrove::leaf
