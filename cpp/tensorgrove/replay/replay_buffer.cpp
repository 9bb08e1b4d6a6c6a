#include "tensorgrove/replay/replay_buffer.h"

#include <ATen/CPUGeneratorImpl.h>

#include "tensorgrove/core/advice.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/replay/state.h"
#include "tensorgrove/replay/torchrl_save.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/memmap.h"

namespace tensorgrove {
namespace {

using Lock = replay::Storage::Lock;

/// Past this, the index alone would take 16 GiB.
constexpr int64_t kLargestBatch = INT32_MAX;

void check_batch_size(int64_t size) {
  if (size < 1 || size > kLargestBatch)
    fail(ErrorKind::Value, "batch_size must be from 1 to ", kLargestBatch, ", got ", size);
}

void check_generator(const std::optional<at::Generator>& generator) {
  if (generator && !generator->device().is_cpu())
    fail(ErrorKind::Value, "rows are drawn on the CPU, but the generator is on ",
         generator->device());
}

void check_is_container(const char* op, const TensorDict& data) {
  if (!Value(data).is_nested())
    fail(ErrorKind::Type, op, ": expected a tensordict, got ", Value(data).description());
}

void set_generator_state(at::Generator generator, const Tensor& state) {
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

Tensor generator_state(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

}  // namespace

ReplayBuffer::ReplayBuffer(std::shared_ptr<replay::Storage> storage,
                           std::shared_ptr<replay::Sampler> sampler, ReplayOptions options)
    : storage_(std::move(storage)),
      sampler_(sampler ? std::move(sampler) : std::make_shared<replay::RandomSampler>()),
      options_(std::move(options)),
      dim_extend_(options_.dim_extend.value_or(storage_ ? ndim() - 1 : 0)) {
  if (!storage_) fail(ErrorKind::Value, "a replay buffer needs a storage");
  if (options_.batch_size) check_batch_size(*options_.batch_size);
  if (dim_extend_ < 0 || dim_extend_ >= 64)
    fail(ErrorKind::Value, "dim_extend must be from 0 to 63, got ", dim_extend_);
  check_generator(options_.generator);
  sampler_->serve(storage_->id());
}

ReplayBuffer::ReplayBuffer(int64_t max_size, std::shared_ptr<replay::Sampler> sampler,
                           ReplayOptions options)
    : ReplayBuffer(std::make_shared<replay::Storage>(replay::StorageOptions{.max_size = max_size}),
                   std::move(sampler), std::move(options)) {}

std::optional<int64_t> ReplayBuffer::batch_size() const {
  const Lock lock(*storage_);
  return options_.batch_size;
}

int64_t ReplayBuffer::write_count() const {
  const Lock lock(*storage_);
  return storage_->write_count();
}

c10::ArrayRef<Key> ReplayBuffer::skipped_keys() const {
  static const std::array<Key, 2> kInfo{"index", "priority_weight"};
  return options_.includes_info ? c10::ArrayRef<Key>(kInfo) : c10::ArrayRef<Key>();
}

const at::Generator& ReplayBuffer::generator() {
  if (!options_.generator) {
    auto* global = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
    const std::scoped_lock lock(global->mutex_);
    options_.generator = at::detail::createCPUGenerator(global->random64());
  }
  return *options_.generator;
}

void ReplayBuffer::set_generator(std::optional<at::Generator> generator) {
  check_generator(generator);
  const Lock lock(*storage_);
  options_.generator = std::move(generator);
}

void ReplayBuffer::set_multi_step(replay::MultiStepOptions options) {
  replay::MultiStep made(std::move(options));
  const Lock lock(*storage_);
  multi_step_ = std::move(made);
}

Tensor ReplayBuffer::write(const char* op, const TensorDict& data, std::optional<int64_t> count) {
  const Lock lock(*storage_);
  const replay::Ring& ring = storage_->ring();
  replay::Priorities* const priorities = sampler_->priorities();
  Tensor given;
  if (priorities != nullptr && options_.includes_info && data.contains(options_.priority_key)) {
    const size_t rank = std::min(data.dim(), ring.ndim - (count ? 0 : 1));
    given = priorities->checked(op, data.tensor(options_.priority_key, op),
                                pinned(ShapeRef(data.batch_size()).slice(0, rank)));
  }
  const int64_t first = ring.cursor;
  storage_->append(op, {.data = data, .count = count, .skipped = skipped_keys()});
  Tensor positions = ring.positions(first, count.value_or(1));
  if (priorities != nullptr) priorities->catch_up(ring);
  if (given.defined() && given.numel() == positions.numel())
    priorities->set(replay::items_of<int64_t>(positions), replay::items_of<double>(given));
  if (!count && ring.ndim == 1) positions.unsafeGetTensorImpl()->set_sizes_contiguous({});
  return ring.index_of(positions);
}

Tensor ReplayBuffer::add(const TensorDict& step) {
  check_is_container("add", step);
  return write("add", step, std::nullopt);
}

Tensor ReplayBuffer::extend(const TensorDict& steps) {
  check_is_container("extend", steps);
  if (std::cmp_less_equal(steps.dim(), dim_extend_)) {
    fail(ErrorKind::Value, "extend: the batch size ", ShapeRef(steps.batch_size()),
         " has no dimension ", dim_extend_, " of steps. For one step, call add",
         steps.dim() == 0 ? batch_size_advice(0) : ".");
  }
  const int64_t count = length_of("extend", steps, dim_extend_);
  if (count == 0) fail(ErrorKind::Value, "extend: the data has no steps");
  return write("extend", dim_extend_ > 0 ? transpose(steps, 0, dim_extend_) : steps, count);
}

ReplayBuffer::Sample ReplayBuffer::sample_with_info(std::optional<int64_t> batch_size) {
  const Lock lock(*storage_);
  if (!batch_size) batch_size = options_.batch_size;
  if (!batch_size)
    fail(ErrorKind::Runtime, "sample: give a batch_size, here or when making the buffer");
  check_batch_size(*batch_size);
  const replay::Ring& ring = storage_->ring();
  if (ring.filled == 0) fail(ErrorKind::Runtime, "sample: the buffer is empty");
  if (multi_step_) multi_step_->catch_up(ring);
  const replay::Draw draw = sampler_->sample(ring, *batch_size, generator());
  const TensorDict rows = multi_step_ ? multi_step_->take(ring, draw.positions)
                                      : take_rows(ring, ring.data, draw.positions);
  storage_->unpack_frames(rows);
  return {.rows = rows,
          .info = sampler_->describe(ring, draw, rows),
          .drawn_dims = static_cast<size_t>(draw.positions.dim())};
}

TensorDict ReplayBuffer::sample(std::optional<int64_t> batch_size) {
  const Sample sample = sample_with_info(batch_size);
  if (options_.includes_info) replay::include_info(sample.rows, sample.info, sample.drawn_dims);
  return sample.rows;
}

void ReplayBuffer::update_priority(const Tensor& index, const Tensor& priority) {
  constexpr const char* kOp = "update_priority";
  replay::Priorities* const priorities = sampler_->priorities();
  if (priorities == nullptr) fail(ErrorKind::Type, kOp, ": the sampler is not prioritised");
  const Lock lock(*storage_);
  const replay::Ring& ring = storage_->ring();
  const Tensor positions = ring.positions_of(kOp, index);
  c10::IntArrayRef rows = positions.sizes();
  if (ring.ndim == 1 && rows.size() > 1 && rows.back() == 1) rows = rows.slice(0, rows.size() - 1);
  Tensor given = priority;
  if (rows.size() == 1 && dim_extend_ > 0 && priority.dim() >= std::max(ndim(), dim_extend_ + 1) &&
      priority.size(0) != rows[0]) {
    // The index is from `extend`, and the priorities are shaped like the data that it was given.
    given = priority.transpose(0, dim_extend_).flatten(0, ndim() - 1);
  }
  const Tensor values = priorities->checked(kOp, given, rows);
  priorities->catch_up(ring);
  priorities->set(replay::items_of<int64_t>(positions), replay::items_of<double>(values));
}

void ReplayBuffer::update_tensordict_priority(const TensorDict& rows) {
  constexpr const char* kOp = "update_tensordict_priority";
  if (sampler_->priorities() == nullptr) return;
  Tensor index = rows.tensor("index", kOp);
  // If each row is itself a batch, the index repeats along its dimensions.
  if (const Lock lock(*storage_); storage_->size() > 0) {
    const int64_t repeats = static_cast<int64_t>(storage_->ring().data.dim()) - ndim();
    for (int64_t at = 1; at <= repeats; ++at)
      index = index.select(static_cast<int64_t>(rows.dim()) - at, 0);
  }
  update_priority(index, rows.tensor(options_.priority_key, kOp));
}

TensorDict ReplayBuffer::get(IndexRef where, c10::ArrayRef<Path> keys) const {
  const Lock lock(*storage_);
  return storage_->get(where, dim_extend_, keys);
}

void ReplayBuffer::set(IndexRef where, const TensorDict& rows) {
  check_is_container("set", rows);
  const std::vector<Path> skipped(skipped_keys().begin(), skipped_keys().end());
  const Lock lock(*storage_);
  storage_->set(where, dim_extend_, exclude(rows, skipped));
}

void ReplayBuffer::empty(bool empties_write_count) {
  const Lock lock(*storage_);
  storage_->clear(empties_write_count);
  if (replay::Priorities* priorities = sampler_->priorities())
    priorities->catch_up(storage_->ring());
}

TensorDict ReplayBuffer::shared_state() {
  const TensorDict state = storage_->state();
  tensorgrove::set(state, "replay_version", replay::saved_integer(replay::kStateVersion));
  tensorgrove::set(state, "batch_size", replay::saved_integer(options_.batch_size.value_or(0)));
  tensorgrove::set(state, "generator", generator_state(generator()));
  return tensorgrove::set(state, "sampler_state", sampler_->state(storage_->ring()));
}

TensorDict ReplayBuffer::state() {
  const Lock lock(*storage_);
  return clone(shared_state());
}

void ReplayBuffer::load_state(const TensorDict& state) {
  if (const int64_t version = replay::integer_in(state, "replay_version", 1, INT64_MAX);
      version > replay::kStateVersion) {
    fail(ErrorKind::Value, "the buffer was saved in version ", version,
         " of the format. Upgrade tensorgrove to load it.");
  }
  const int64_t batch_size = replay::integer_in(state, "batch_size", 0, kLargestBatch);
  std::optional<at::Generator> saved;
  if (state.contains("generator")) {
    saved = at::detail::createCPUGenerator();
    set_generator_state(*saved, replay::saved_tensor(state, "generator", at::kByte, 1));
  }
  const Lock lock(*storage_);
  const Value sampler_state = state.get("sampler_state");
  const auto load_sampler = sampler_->loader(
      sampler_state.is_nested() ? sampler_state.node() : make_node({}), storage_->size_of(state));
  storage_->load_state(state, skipped_keys());
  load_sampler(storage_->ring());
  if (batch_size > 0) options_.batch_size = batch_size;
  if (saved && options_.generator)
    set_generator_state(*options_.generator, generator_state(*saved));
  if (!options_.generator) options_.generator = std::move(saved);
}

void ReplayBuffer::save(const std::filesystem::path& path, const TensorDict& extra) {
  const std::filesystem::path& own = storage_->options().folder;
  if (path.empty()) fail(ErrorKind::Value, "save: the path is empty");
  if (!own.empty() && (storage::resolved(path) == storage::resolved(own) ||
                       storage::lies_in(path, storage::resolved(own)))) {
    fail(ErrorKind::Value, "save: ", path.native(),
         " holds the storage's own files, which change with every write. Save to another folder.");
  }
  const Lock lock(*storage_);
  const TensorDict state = shared_state();
  if (extra.defined()) tensorgrove::set(state, "extra", extra);
  storage::save(state, path, {.copy_existing = true});
}

TensorDict ReplayBuffer::load(const std::filesystem::path& path, bool allow_pickle) {
  const TensorDict state =
      replay::is_torchrl_save(path)
          ? replay::read_torchrl_save(path, ndim(), allow_pickle)
          : storage::load(path, {.mode = storage::MapMode::Private, .allow_pickle = allow_pickle});
  storage::reading(path, [&] { load_state(state); });
  const Value extra = state.get("extra");
  return extra.is_nested() ? clone(extra.node()) : TensorDict();
}

}  // namespace tensorgrove
