#include "tensorgrove/storage/mmap.h"

#include <ATen/MapAllocator.h>
#include <c10/util/safe_numerics.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <typeinfo>

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove::storage {
namespace {

/// Derives from MapAllocator so that torch takes it for shared memory. torch would move any other
/// storage to new memory when it is sent to another process, and writes would then miss the file.
struct SharedWindow final : at::MapAllocator, Window {
  SharedWindow(Window window, int64_t size)
      : MapAllocator(window.region->path().native(), at::ALLOCATOR_MAPPED_SHARED, 0),
        Window(std::move(window)) {
    fd_ = region->anonymous_file() ? region->anonymous_file()->descriptor() : -1;
    size_ = size;
  }
  ~SharedWindow() override { size_ = 0; }
};

const Window* as_window(const at::MapAllocator& memory) {
  // This runs on each write to a mapped tensor, and is far quicker than dynamic_cast.
  return typeid(memory) == typeid(SharedWindow) ? static_cast<const SharedWindow*>(&memory)
                                                : nullptr;
}

void delete_window(void* window) { delete static_cast<Window*>(window); }

c10::DeleterFnPtr delete_shared() {
  static const c10::DeleterFnPtr deleter =
      at::MapAllocator::makeDataPtr("", 0, 0, nullptr).get_deleter();
  return deleter;
}

c10::DataPtr pointer_to(Window window, int64_t size) {
  char* data = window.region->data() + window.offset;
  if (!window.region->is_shared())
    return {data, new Window(std::move(window)), delete_window, at::kCPU};
  at::MapAllocator* context = new SharedWindow(std::move(window), size);
  return {data, context, delete_shared(), at::kCPU};
}

void check_fits(const Window& window, int64_t size) {
  const int64_t available = std::ssize(window.region->bytes());
  if (window.offset < 0 || window.offset > available || size > available - window.offset)
    fail_damaged(window.region->path(), "it has ", available, " bytes, too few for a tensor of ",
                 size, " bytes at ", window.offset);
}

}  // namespace

Region::Region(File file, int64_t size, fs::path path, MapMode otherwise)
    : size_(size),
      path_(std::move(path)),
      status_(file.status()),
      mode_(file.is_writable() ? MapMode::Shared : otherwise) {
  if (status_.size < size)
    fail_damaged(path_, "it has ", status_.size, " bytes, but its tensor needs ", size);
  if (size > 0) {
    // Without MAP_NORESERVE, a private mapping could be no larger than memory.
    const int flags = is_shared() ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file.descriptor(), 0);
    if (data == MAP_FAILED && errno == ENOMEM) {
      throw ExplainedError(path_, std::make_error_code(std::errc::not_enough_memory),
                           "Each tensor of a folder takes a mapping, and a process can have only "
                           "vm.max_map_count of them. Raise that limit, or use an archive (.tdz), "
                           "which takes one");
    }
    if (data == MAP_FAILED) fail_system(path_);
    data_ = static_cast<char*>(data);
  }
  if (path_.empty()) anonymous_file_.emplace(std::move(file));
}

std::shared_ptr<const Region> Region::open(const fs::path& path, MapMode mode,
                                           std::optional<int64_t> size, fs::path final_path) {
  File file = File::open(path, mode == MapMode::SharedIfWritable ? File::Access::WriteIfAllowed
                               : mode == MapMode::Shared         ? File::Access::Write
                                                                 : File::Access::Read);
  if (!size) size = file.status().size;
  if (final_path.empty()) final_path = fs::absolute(path);
  return std::make_shared<const Region>(std::move(file), *size, std::move(final_path),
                                        mode == MapMode::Private ? mode : MapMode::Guarded);
}

Region::~Region() {
  if (data_ != nullptr) munmap(data_, size_);
}

bool Region::is_current() const {
  const std::optional<FileStatus> now = path_.empty() ? std::nullopt : status_of(path_);
  return now && now->is_same_file(status_);
}

const Window* window_of(const Tensor& tensor) {
  const c10::DataPtr* pointer = leaf::memory_of(tensor);
  if (pointer == nullptr) return nullptr;
  const Window* window = nullptr;
  if (pointer->get_deleter() == delete_window)
    window = static_cast<const Window*>(pointer->get_context());
  else if (pointer->get_deleter() == delete_shared())
    window = as_window(*static_cast<const at::MapAllocator*>(pointer->get_context()));
  return window != nullptr && window->kind != Window::Kind::Plain ? window : nullptr;
}

int64_t byte_count(c10::IntArrayRef sizes, at::ScalarType dtype) {
  auto count = static_cast<int64_t>(c10::elementSize(dtype));
  // Even with a zero among them the sizes must not overflow, since the strides are their products.
  for (const int64_t size : sizes) {
    if (size < 0 || c10::mul_overflows(count, std::max<int64_t>(size, 1), &count))
      fail(ErrorKind::Value, "a tensor cannot have the shape ", sizes);
  }
  return std::ranges::count(sizes, 0) > 0 ? 0 : count;
}

Tensor view_window(Window window, c10::IntArrayRef sizes, at::ScalarType dtype) {
  const int64_t size = byte_count(sizes, dtype);
  check_fits(window, size);
  if (size > 0 && window.offset % c10::elementSize(dtype) != 0)
    fail_damaged(window.region->path(), "the tensor at byte ", window.offset, " is not aligned");
  c10::Storage storage(c10::Storage::use_byte_size_t(), size, pointer_to(std::move(window), size));
  return leaf::over(std::move(storage), 0, sizes, dtype);
}

Tensor view_or_copy(Window window, c10::IntArrayRef sizes, at::ScalarType dtype) {
  const int64_t size = byte_count(sizes, dtype);
  if (size == 0 || window.offset % c10::elementSize(dtype) == 0 || window.region->is_shared())
    return view_window(std::move(window), sizes, dtype);
  check_fits(window, size);
  Tensor copy = leaf::allocate(sizes, dtype);
  std::memcpy(leaf::mutable_bytes(copy), window.region->data() + window.offset, size);
  return copy;
}

Tensor map_file(const fs::path& path, c10::IntArrayRef sizes, at::ScalarType dtype, MapMode mode) {
  return view_window({Region::open(path, mode, byte_count(sizes, dtype))}, sizes, dtype);
}

Tensor map_anonymous(c10::IntArrayRef sizes, at::ScalarType dtype) {
  const int64_t size = byte_count(sizes, dtype);
  File file = File::anonymous();
  file.resize(size);
  return view_window({std::make_shared<const Region>(std::move(file), size, fs::path())}, sizes,
                     dtype);
}

bool is_whole_file(const Tensor& tensor) {
  const Window* window = window_of(tensor);
  if (window == nullptr || window->kind != Window::Kind::Whole || !window->region->is_shared())
    return false;
  return !tensor.is_nested() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         tensor.storage_offset() == 0 && tensor.nbytes() == window->region->bytes().size();
}

}  // namespace tensorgrove::storage
