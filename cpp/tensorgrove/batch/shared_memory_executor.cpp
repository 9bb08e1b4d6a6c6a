#include "tensorgrove/batch/shared_memory_executor.h"

namespace tensorgrove::batch {
namespace {

using parallel::Channel;

size_t size_of(std::span<const BlockLayout> layouts) {
  size_t size = 0;
  for (const BlockLayout& layout : layouts) size += layout.size + kInlineRoom;
  return size;
}

template <class T>
std::span<T> share_of(std::span<T> all, size_t worker, size_t per_worker) {
  const std::span<T> onwards = all.subspan(worker * per_worker);
  return onwards.first(std::min(per_worker, onwards.size()));
}

bool needs_message(std::span<const Payload> payloads) {
  return std::ranges::any_of(payloads, [](const Payload& payload) {
    return payload.extras.defined() || payload.arguments;
  });
}

std::vector<BlockLayout> layouts_of(c10::ArrayRef<Ref<Env>> envs) {
  check_distinct(envs);
  std::vector<BlockLayout> layouts;
  for (const Ref<Env>& env : envs) layouts.emplace_back(env->specs());
  return layouts;
}

}  // namespace

SharedMemoryExecutor::SharedMemoryExecutor(std::span<EnvSpecs> specs, size_t per_worker,
                                           c10::ArrayRef<int> files, bool spins, Waiter wait)
    : Executor(specs), per_worker_(per_worker), wait_(wait), is_busy_(files.size()) {
  TORCH_INTERNAL_ASSERT(per_worker > 0 && files.size() == ((specs.size() - 1) / per_worker) + 1);
  for (size_t worker = 0; worker < files.size(); ++worker) {
    const auto own = share_of(std::span(layouts), worker, per_worker);
    std::byte* block =
        channels_.emplace_back(Channel::End::Parent, files[worker], size_of(own), spins).data();
    for (const BlockLayout& layout : own)
      blocks.push_back(std::exchange(block, block + layout.size + kInlineRoom));
  }
}

void SharedMemoryExecutor::notify(size_t worker, bool has_message) {
  is_busy_.at(worker) = true;
  channels_[worker].notify(has_message);
}

void SharedMemoryExecutor::await(size_t worker) {
  if (!is_busy_.at(worker)) return;
  while (!wait_(channels_[worker])) {
    check_interrupt();
    check_workers();
  }
  is_busy_[worker] = false;
}

void SharedMemoryExecutor::drain() {
  for (size_t worker = 0; worker < channels_.size(); ++worker) {
    if (!is_busy_[worker]) continue;
    await(worker);
    if (channels_[worker].has_message()) discard(worker);
  }
}

void SharedMemoryExecutor::run(std::span<Payload> payloads) {
  const auto is_skipped = [](std::byte* block) {
    return header_of(block).command == Command::Skip;
  };
  for (size_t worker = 0; worker < channels_.size(); ++worker) {
    if (std::ranges::all_of(share_of(std::span(blocks), worker, per_worker_), is_skipped)) continue;
    const std::span<Payload> own = share_of(payloads, worker, per_worker_);
    if (needs_message(own)) {
      send(worker, own);
      std::ranges::fill(own, Payload());
    } else {
      notify(worker, /*has_message=*/false);
    }
  }
  for (size_t worker = 0; worker < channels_.size(); ++worker) {
    if (!is_busy_[worker]) continue;
    await(worker);
    if (channels_[worker].has_message()) receive(worker, share_of(payloads, worker, per_worker_));
  }
}

SharedMemoryWorker::SharedMemoryWorker(c10::ArrayRef<Ref<Env>> envs, size_t first, int file,
                                       bool spins, Waiter wait)
    : layouts_(layouts_of(envs)),
      channel_(Channel::End::Worker, file, size_of(layouts_), spins),
      wait_(wait),
      first_(first),
      latest_(first) {
  std::byte* block = channel_.data();
  for (size_t at = 0; at < envs.size(); ++at) {
    members_.emplace_back(envs[at], layouts_[at], block, first + at, TensorFilter::Any);
    block += layouts_[at].size + kInlineRoom;
  }
}

void SharedMemoryWorker::run(std::span<Payload> payloads) {
  TORCH_INTERNAL_ASSERT(payloads.size() == members_.size());
  for (size_t at = 0; at < members_.size(); ++at) {
    latest_ = first_ + at;
    members_[at].run(payloads[at]);
  }
}

std::optional<std::vector<Payload>> SharedMemoryWorker::serve() {
  std::vector<Payload> payloads(members_.size());
  while (true) {
    while (!wait_(channel_)) check_interrupt();
    if (channel_.has_message()) return std::nullopt;
    run(payloads);
    if (needs_message(payloads)) return payloads;
    channel_.notify(/*has_message=*/false);
  }
}

}  // namespace tensorgrove::batch
