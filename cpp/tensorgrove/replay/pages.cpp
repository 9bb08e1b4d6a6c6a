#include "tensorgrove/replay/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/storage/mmap.h"

namespace tensorgrove::replay {

Tensor reserve_memory(c10::IntArrayRef sizes, at::ScalarType dtype) {
  struct Mapping {
    void* start;
    size_t size;
  };
  const auto size = static_cast<size_t>(storage::byte_count(sizes, dtype));
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED)
    fail(ErrorKind::Runtime, "cannot reserve ", size, " bytes of addresses for frames");
  const auto unmap = [](void* context) {
    const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
    munmap(mapping->start, mapping->size);
  };
  c10::DataPtr memory(start, new Mapping{.start = start, .size = size}, unmap, at::kCPU);
  return leaf::over(c10::Storage(c10::Storage::use_byte_size_t(), size, std::move(memory)), 0,
                    sizes, dtype);
}

void claim_disk_space(const Tensor& tensor, int64_t first, int64_t end) {
#ifdef __linux__
  const storage::Window* window = storage::window_of(tensor);
  if (window == nullptr || first >= end || tensor.numel() == 0) return;
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack
  const int64_t row = static_cast<int64_t>(tensor.nbytes()) / tensor.size(0);
  const int64_t start = (first * row) - ((first * row) % getpagesize());
  if (madvise(window->region->data() + start, (end * row) - start, kPopulateWrite) != 0 &&
      errno == EFAULT)
    storage::fail_system(window->region->path(), std::errc::no_space_on_device);
#endif
}

}  // namespace tensorgrove::replay
