#pragma once

#include <functional>
#include <vector>

#include "tensorgrove/core/key.h"
#include "tensorgrove/storage/mmap.h"

namespace tensorgrove::storage {

/// The bytes to write to a file or an archive entry: text, tensors or zeros. Writing them needs no
/// GIL, and at most 8 MiB of scratch memory.
class Content {
 public:
  Content() = default;
  explicit Content(std::string text) : text_(std::move(text)), size_(std::ssize(text_)) {}
  /// The values of tensors, row-major and end to end. Throws unless they can be read as bytes.
  Content(const char* op, const Trail& trail, c10::ArrayRef<Tensor> tensors);
  static Content zeros(int64_t size);

  int64_t size() const { return size_; }
  bool is_zeros() const { return text_.empty() && tensors_.empty(); }
  /// The file that already holds exactly these bytes through a shared mapping, or null.
  const Region* file() const;

  /// Passes the bytes to `take`, in order.
  void stream(ByteSink take) const;
  void append_to(File& file) const;

 private:
  std::string text_;
  std::vector<Tensor> tensors_;
  int64_t size_ = 0;
};

/// Throws if `tensor` is sparse or quantized, which no file format of ours holds.
void check_storable(const char* op, const Trail& trail, const Tensor& tensor);

/// Calls `work` for each number below `count`, on up to `threads` threads.
void in_parallel(size_t count, size_t threads, const std::function<void(size_t)>& work);

}  // namespace tensorgrove::storage
