#include "tensorgrove/leaf/borrowed.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <mutex>

namespace tensorgrove::leaf {

#if __has_include(<c10/core/StorageMaterializer.h>)
namespace {

/// torch's own copy-on-write will not do: its last holder takes the memory over, and two threads
/// that write at once would each make a copy.
class BorrowedStorage final : public c10::StorageImpl {
 public:
  explicit BorrowedStorage(const Loan& loan)
      : StorageImpl(use_byte_size_t(), std::ssize(loan.memory),
                    c10::DataPtr(const_cast<std::byte*>(loan.memory.data()), at::kCPU),
                    c10::GetCPUAllocator(), /*resizable=*/true),
        loan_(loan) {
    set_materializer([](StorageImpl* storage) { dynamic_cast<BorrowedStorage&>(*storage).copy(); });
  }

 private:
  void copy() {
    const std::scoped_lock lock(copying_);
    if (data() == loan_.memory.data())
      set_data_ptr_noswap(allocator()->clone(data(), loan_.memory.size()));
  }

  /// Kept even after the copy, since another thread may be reading the original.
  Loan loan_;
  std::mutex copying_;
};

}  // namespace

bool borrow(const Tensor& fresh, const Loan& loan) {
  // Some kernels round differently at another alignment.
  if (reinterpret_cast<uintptr_t>(loan.memory.data()) % c10::gAlignment != 0) return false;
  fresh.unsafeGetTensorImpl()->set_storage_keep_dtype(
      c10::Storage(c10::make_intrusive<BorrowedStorage>(loan)));
  return true;
}
#else
bool borrow(const Tensor& /*fresh*/, const Loan& /*loan*/) { return false; }
#endif

}  // namespace tensorgrove::leaf
