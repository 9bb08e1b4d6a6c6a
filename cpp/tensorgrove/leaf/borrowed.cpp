#include "tensorgrove/leaf/borrowed.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <mutex>

namespace tensorgrove::leaf {
namespace {

/// It keeps the loan even after copying, since another thread may be reading the original.
class BorrowedStorage final : public c10::StorageImpl {
 public:
  explicit BorrowedStorage(Loan loan)
      : StorageImpl(use_byte_size_t(), std::ssize(loan.memory),
                    c10::DataPtr(loan.memory.data(), at::kCPU), c10::GetCPUAllocator(),
                    /*resizable=*/true),
        loan_(std::move(loan)) {}

  bool is_read_only() const { return loan_.is_read_only && data() == loan_.memory.data(); }

  /// Returns whether it could be arranged. torch's own copy-on-write will not do: its last holder
  /// takes the memory over, and two threads that write at once would each make a copy.
  bool copy_on_write() {
#if __has_include(<c10/core/StorageMaterializer.h>)
    set_materializer([](StorageImpl* storage) { dynamic_cast<BorrowedStorage&>(*storage).copy(); });
    return true;
#else
    return false;
#endif
  }

 private:
  void copy() {
    const std::scoped_lock lock(copying_);
    if (is_read_only()) set_data_ptr_noswap(allocator()->clone(data(), loan_.memory.size()));
  }

  Loan loan_;
  std::mutex copying_;
};

}  // namespace

bool borrow(const Tensor& fresh, Loan loan) {
  // Some kernels round differently at another alignment.
  if (reinterpret_cast<uintptr_t>(loan.memory.data()) % c10::gAlignment != 0) return false;
  auto storage = c10::make_intrusive<BorrowedStorage>(std::move(loan));
  if (storage->is_read_only() && !storage->copy_on_write()) return false;
  fresh.unsafeGetTensorImpl()->set_storage_keep_dtype(c10::Storage(std::move(storage)));
  return true;
}

bool is_read_only(const Tensor& tensor) {
  const auto* storage = dynamic_cast<BorrowedStorage*>(tensor.storage().unsafeGetStorageImpl());
  return storage != nullptr && storage->is_read_only();
}

}  // namespace tensorgrove::leaf
