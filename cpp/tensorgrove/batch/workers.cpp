#include "tensorgrove/batch/workers.h"

namespace tensorgrove::batch {
namespace {

using parallel::Channel;

size_t size_of(std::span<const FrameLayout> layouts) {
  size_t size = 0;
  for (const FrameLayout& layout : layouts) size += layout.size + kExtraRoom;
  return size;
}

template <class T>
std::span<T> share_of(std::span<T> all, size_t worker, size_t per_worker) {
  const std::span<T> onwards = all.subspan(worker * per_worker);
  return onwards.first(std::min(per_worker, onwards.size()));
}

bool needs_letter(std::span<const Errand> errands) {
  return std::ranges::any_of(
      errands, [](const Errand& errand) { return errand.rest.defined() || errand.arguments; });
}

std::vector<FrameLayout> layouts_of(c10::ArrayRef<Ref<Env>> envs) {
  check_distinct(envs);
  std::vector<FrameLayout> layouts;
  for (const Ref<Env>& env : envs) layouts.emplace_back(env->specs());
  return layouts;
}

}  // namespace

RemoteCrew::RemoteCrew(std::span<EnvSpecs> specs, size_t per_worker, c10::ArrayRef<int> files,
                       bool spins, Waiter wait)
    : Crew(specs), per_worker_(per_worker), wait_(wait), is_busy_(files.size()) {
  TORCH_INTERNAL_ASSERT(per_worker > 0 && files.size() == ((specs.size() - 1) / per_worker) + 1);
  for (size_t worker = 0; worker < files.size(); ++worker) {
    const auto own = share_of(std::span(layouts), worker, per_worker);
    std::byte* frame =
        channels_.emplace_back(Channel::End::Parent, files[worker], size_of(own), spins).data();
    for (const FrameLayout& layout : own)
      frames.push_back(std::exchange(frame, frame + layout.size + kExtraRoom));
  }
}

void RemoteCrew::ring(size_t worker, bool has_letter) {
  is_busy_.at(worker) = true;
  channels_[worker].notify(has_letter);
}

void RemoteCrew::await(size_t worker) {
  if (!is_busy_.at(worker)) return;
  while (!wait_(channels_[worker])) {
    check_interrupt();
    check_workers();
  }
  is_busy_[worker] = false;
}

void RemoteCrew::settle() {
  for (size_t worker = 0; worker < channels_.size(); ++worker) {
    if (!is_busy_[worker]) continue;
    await(worker);
    if (channels_[worker].has_message()) discard(worker);
  }
}

void RemoteCrew::run(std::span<Errand> errands) {
  const auto is_skipped = [](std::byte* frame) { return head_of(frame).command == Command::Skip; };
  for (size_t worker = 0; worker < channels_.size(); ++worker) {
    if (std::ranges::all_of(share_of(std::span(frames), worker, per_worker_), is_skipped)) continue;
    const std::span<Errand> own = share_of(errands, worker, per_worker_);
    if (needs_letter(own)) {
      send(worker, own);
      std::ranges::fill(own, Errand());
    } else {
      ring(worker, /*has_letter=*/false);
    }
  }
  for (size_t worker = 0; worker < channels_.size(); ++worker) {
    if (!is_busy_[worker]) continue;
    await(worker);
    if (channels_[worker].has_message()) receive(worker, share_of(errands, worker, per_worker_));
  }
}

Station::Station(c10::ArrayRef<Ref<Env>> envs, size_t first, int file, bool spins, Waiter wait)
    : layouts_(layouts_of(envs)),
      channel_(Channel::End::Worker, file, size_of(layouts_), spins),
      wait_(wait),
      first_(first),
      latest_(first) {
  std::byte* frame = channel_.data();
  for (size_t at = 0; at < envs.size(); ++at) {
    members_.emplace_back(envs[at], layouts_[at], frame, first + at, Taking::Any);
    frame += layouts_[at].size + kExtraRoom;
  }
}

void Station::run(std::span<Errand> errands) {
  TORCH_INTERNAL_ASSERT(errands.size() == members_.size());
  for (size_t at = 0; at < members_.size(); ++at) {
    latest_ = first_ + at;
    members_[at].run(errands[at]);
  }
}

std::optional<std::vector<Errand>> Station::serve() {
  std::vector<Errand> errands(members_.size());
  while (true) {
    while (!wait_(channel_)) check_interrupt();
    if (channel_.has_message()) return std::nullopt;
    run(errands);
    if (needs_letter(errands)) return errands;
    channel_.notify(/*has_message=*/false);
  }
}

}  // namespace tensorgrove::batch
