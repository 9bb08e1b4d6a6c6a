#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>
#include <vector>

#include "tensorgrove/core/key.h"
#include "tensorgrove/storage/mmap.h"

namespace tensorgrove::storage {

/// What goes into a file, or a part of one. Writing it touches no host object, and takes 8 MiB of
/// memory at most.
class Content {
 public:
  Content() = default;
  explicit Content(std::string text) : text_(std::move(text)), size_(std::ssize(text_)) {}
  /// The values of tensors, row-major and end to end. Throws unless they can be read as bytes.
  Content(const char* op, const Trail& trail, c10::ArrayRef<Tensor> tensors);
  static Content zeros(int64_t size);

  int64_t size() const { return size_; }
  bool is_zeros() const { return text_.empty() && tensors_.empty(); }
  /// The file that holds just this already, through a shared mapping; else null.
  const Region* file() const;

  /// Gives the bytes to `take`, in order.
  void stream(c10::function_ref<void(Bytes)> take) const;
  void append_to(File& file) const;

 private:
  std::string text_;
  std::vector<Tensor> tensors_;
  int64_t size_ = 0;
};

/// Throws unless `tensor` is strided and has a dtype that files can name.
void check_storable(const char* op, const Trail& trail, const Tensor& tensor);

/// Calls `work` for each number below `count`, on up to `threads` threads.
void in_parallel(size_t count, size_t threads, const std::function<void(size_t)>& work);

}  // namespace tensorgrove::storage
