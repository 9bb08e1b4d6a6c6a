// Memory, devices, generators and the list of events.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "device.h"

namespace pretend {
namespace {

constexpr c10::DeviceIndex kDeviceCount = 2;
/// No processor takes an address with this bit for a valid one.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62U;
/// What memory holds until it is written.
constexpr int kJunk = 0x55;

struct State {
  std::recursive_mutex mutex;
  bool is_listing = false;
  std::string events;
  std::vector<std::pair<at::Tensor, at::Tensor>> pending;
  /// The end of each pinned block, by its start.
  std::map<const void*, const void*> pinned;
};

State& state() {
  // Never destroyed, since tensors may be freed at exit.
  static auto& own = *new State();
  return own;
}

thread_local c10::DeviceIndex current = 0;

void* flipped(const void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(address != nullptr ? std::bit_cast<uintptr_t>(address) ^ kDeviceBit
                                                    : 0);
}

c10::Storage junk(size_t size) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), size, c10::GetCPUAllocator());
  if (size > 0) std::memset(storage.mutable_data(), kJunk, size);
  return storage;
}

void release(void* storage) { delete static_cast<c10::Storage*>(storage); }

struct DeviceAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    return as_device_memory(junk(size), resolved(kType));
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    std::memcpy(flipped(to), flipped(from), size);
  }
};

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    auto* storage = new c10::Storage(junk(size));
    auto* start = static_cast<std::byte*>(storage->mutable_data());
    const std::scoped_lock lock(state().mutex);
    state().pinned[start] = start + size;
    return {start, storage, unpin, at::kCPU};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
  static void unpin(void* storage) {
    const std::scoped_lock lock(state().mutex);
    state().pinned.erase(static_cast<c10::Storage*>(storage)->data());
    release(storage);
  }
};

struct Devices final : c10::impl::NoOpDeviceGuardImpl<kType> {
  c10::DeviceIndex deviceCount() const noexcept override { return kDeviceCount; }
  c10::Device getDevice() const override { return {kType, current}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  void setDevice(c10::Device device) const override { current = resolved(device).index(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kType, std::exchange(current, resolved(device).index())};
  }

  // Each device has one stream, on which all work is done at once.
  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device.has_index() ? device : getDevice());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return getStream(device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override { note_wait("synchronize"); }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { note_wait("synchronize"); }
  void synchronizeEvent(void* /*event*/) const override { note_wait("synchronize"); }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
};

struct DeviceGenerator final : at::CPUGeneratorImpl {
  explicit DeviceGenerator(c10::DeviceIndex index) {
    device_ = resolved({kType, index});
    key_set_ = c10::DispatchKeySet(c10::DispatchKey::PrivateUse1);
  }
};

const at::Generator& default_generator() {
  static const at::Generator generator = at::make_generator<DeviceGenerator>(0);
  return generator;
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*device*/) const override {
    return default_generator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return at::make_generator<DeviceGenerator>(device);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* const pinned = new PinnedAllocator();
    return pinned;
  }
  bool isPinnedPtr(const void* address) const override {
    const std::scoped_lock lock(state().mutex);
    const auto after = state().pinned.upper_bound(address);
    return after != state().pinned.begin() && std::less()(address, std::prev(after)->second);
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    grow(storage, size);
  }
};

void note(std::string_view kind, std::string_view what) {
  if (state().is_listing) state().events.append(kind).append(" ").append(what).append("\n");
}

}  // namespace

c10::Device resolved(c10::Device device) {
  TORCH_CHECK(device.index() < kDeviceCount, "invalid device ordinal");
  return {kType, device.has_index() ? device.index() : current};
}

c10::Allocator& allocator() {
  static auto& own = *new DeviceAllocator();
  return own;
}

c10::DataPtr as_device_memory(c10::Storage storage, c10::Device device) {
  void* address = flipped(storage.data());
  return {address, new c10::Storage(std::move(storage)), release, device};
}

c10::Storage as_host_storage(const c10::Storage& storage) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(flipped(storage.data()), at::kCPU), c10::GetCPUAllocator(),
          /*resizable=*/true};
}

void grow(const c10::Storage& storage, size_t size) {
  const c10::Storage larger = junk(size);
  if (const size_t kept = std::min(size, storage.nbytes()); kept > 0)
    std::memcpy(larger.mutable_data(), flipped(storage.data()), kept);
  storage.set_data_ptr_noswap(as_device_memory(larger, storage.device()));
  storage.set_nbytes(size);
}

at::Generator as_host_generator(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == kType,
              "Expected a 'pretend' device type for generator but found '",
              generator.device().type(), "'");
  if (generator == default_generator()) return at::detail::getDefaultCPUGenerator();
  at::Generator copy = at::detail::createCPUGenerator();
  copy.set_state(generator.get_state());
  return copy;
}

void note_launches(std::string_view what, size_t count) {
  const std::scoped_lock lock(state().mutex);
  while (count-- > 0) note("launch", what);
}

void note_wait(std::string_view what) {
  const std::scoped_lock lock(state().mutex);
  note("wait", what);
  const c10::InferenceMode unrecorded;
  for (const auto& [target, source] : std::exchange(state().pending, {}))
    target.tensor_data().copy_(source);
}

void copy_at_next_wait(at::Tensor target, at::Tensor source) {
  if (target.is_non_overlapping_and_dense())
    std::memset(target.mutable_data_ptr(), kJunk, target.nbytes());
  const std::scoped_lock lock(state().mutex);
  state().pending.emplace_back(std::move(target), std::move(source));
}

}  // namespace pretend

extern "C" {

void pretend_register_runtime() {
  static const c10::impl::DeviceGuardImplRegistrar devices(pretend::kType, new pretend::Devices());
  c10::SetAllocator(pretend::kType, &pretend::allocator());
  at::RegisterPrivateUse1HooksInterface(new pretend::Hooks());
}

/// Turns the listing of events on or off, and returns those since the last call, one to a line.
const char* pretend_take_events(bool is_listing) {
  static std::string taken;
  const std::scoped_lock lock(pretend::state().mutex);
  taken = std::exchange(pretend::state().events, {});
  pretend::state().is_listing = is_listing;
  return taken.c_str();
}

void pretend_note_launch(const char* what) { pretend::note_launches(what); }
void pretend_synchronize() { pretend::note_wait("synchronize"); }
int pretend_current_device() { return pretend::current; }
void pretend_set_device(int index) { pretend::current = static_cast<c10::DeviceIndex>(index); }
}
