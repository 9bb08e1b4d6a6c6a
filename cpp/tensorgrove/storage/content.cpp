#include "tensorgrove/storage/content.h"

#include <c10/core/InferenceMode.h>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/parallel/thread_pool.h"

namespace tensorgrove::storage {
namespace {

constexpr int64_t kChunk = 8U << 20U;

Bytes bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

void stream_tensor(const Tensor& tensor, ByteSink take) {
  if (tensor.numel() == 0) return;
  if (leaf::is_cpu_memory(tensor) && tensor.is_contiguous()) return take(bytes_of(tensor));
  const int64_t size = tensor.numel() * tensor.element_size();
  if (size <= kChunk) {
    const Tensor gathered = leaf::allocate(tensor.sizes(), tensor.scalar_type());
    return take(bytes_of(gathered.copy_(tensor)));
  }
  const int64_t rows = tensor.size(0);
  const int64_t step = kChunk / (size / rows);
  for (int64_t row = 0; row < rows; row += std::max<int64_t>(step, 1))
    stream_tensor(step == 0 ? tensor.select(0, row) : tensor.slice(0, row, row + step), take);
}

}  // namespace

void check_storable(const char* op, const Trail& trail, const Tensor& tensor) {
  if (tensor.is_quantized() || (tensor.layout() != at::kStrided && !tensor.is_nested()))
    fail(ErrorKind::NotImplemented, op, ": entry ", trail,
         " is sparse or quantized. Make it dense, or dequantize it.");
}

Content::Content(const char* op, const Trail& trail, c10::ArrayRef<Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    check_storable(op, trail, tensor);
    if (tensor.is_meta())
      fail(ErrorKind::Runtime, op, ": entry ", trail, " is a meta tensor, which has no values");
    if (tensor.key_set().has(c10::DispatchKey::Python) || !tensor.has_storage() ||
        (tensor.numel() > 0 && tensor.storage().nbytes() == 0))
      fail(ErrorKind::Type, op, ": entry ", trail,
           " has no plain memory to save. Make it an ordinary tensor first.");
    size_ += byte_count(tensor.sizes(), tensor.scalar_type());
    tensors_.push_back(tensor.tensor_data());
  }
}

Content Content::zeros(int64_t size) {
  Content content;
  content.size_ = size;
  return content;
}

const Region* Content::file() const {
  const bool is_file = tensors_.size() == 1 && is_whole_file(tensors_.front());
  return is_file ? window_of(tensors_.front())->region.get() : nullptr;
}

void Content::stream(ByteSink take) const {
  const c10::InferenceMode untracked;
  if (!text_.empty()) take(text_);
  for (const Tensor& tensor : tensors_) stream_tensor(tensor, take);
  if (!is_zeros()) return;
  const std::string zeros(std::min(size_, kChunk), '\0');
  for (int64_t left = size_; left > 0; left -= kChunk) take(Bytes(zeros).substr(0, left));
}

void Content::append_to(File& file) const {
  if (is_zeros()) return file.skip(size_);
  stream([&](Bytes bytes) { file.append(bytes); });
}

void in_parallel(size_t count, size_t threads, const std::function<void(size_t)>& work) {
  constexpr size_t kMaxThreads = 64;
  parallel::ThreadPool(std::clamp<size_t>(std::min(count, threads), 1, kMaxThreads))
      .run(count, work);
}

}  // namespace tensorgrove::storage
