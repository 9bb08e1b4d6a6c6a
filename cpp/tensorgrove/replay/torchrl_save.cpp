#include "tensorgrove/replay/torchrl_save.h"

#include <charconv>
#include <cmath>

#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/replay/ring.h"
#include "tensorgrove/replay/state.h"
#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/staging.h"

namespace tensorgrove::replay {
namespace {

namespace fs = std::filesystem;
using storage::Json;
using storage::MapMode;

Json read_json(const fs::path& path) {
  return storage::reading(
      path, [&] { return Json::parse(storage::File::open(path).read(storage::kMaxJsonBytes)); });
}

double real_from(const Json& value) {
  const auto* number = value.find<Json::Number>();
  double real = 0;
  if (number == nullptr ||
      std::from_chars(number->text.data(), number->text.data() + number->text.size(), real).ec !=
          std::errc())
    fail(ErrorKind::Value, "expected a number, got ", value.dump());
  return real;
}

/// Tensors that are named by their places in dicts and tuples, as in "obs.0".
TensorDict read_pytree(const fs::path& folder, const Json& records, int64_t ndim) {
  TensorDict rows;
  for (const auto& [name, record] : records.members()) {
    Path key = kPytreeKey;
    std::string file = name;
    std::ranges::replace(file, '.', '/');
    if (!storage::stays_inside(file)) fail(ErrorKind::Value, "a tensor is named ", name);
    for (const fs::path& part : fs::path(name == "_-single-tensor-_" ? "" : file)) {
      const bool is_place = part.native().find_first_not_of("0123456789") == std::string::npos;
      key.emplace_back(is_place ? "(" + part.native() + ")" : part.native());
    }
    const c10::DimVector sizes = storage::sizes_from(record.at("shape"));
    if (std::cmp_less(sizes.size(), ndim)) fail(ErrorKind::Value, name, " has too few dimensions");
    if (!rows.defined())
      rows = make_node({.batch = to_shape(c10::IntArrayRef(sizes).slice(0, ndim))});
    set(rows, key,
        storage::map_file(folder / (file + storage::kTensorSuffix), sizes,
                          storage::dtype_from(record.at("dtype")), MapMode::Private));
  }
  if (!rows.defined()) fail(ErrorKind::Value, "the storage lists no tensors");
  return rows;
}

/// TorchRL saves masses, from which the priorities follow.
TensorDict read_priorities(const fs::path& folder, int64_t size) {
  const Json meta = read_json(folder / "sampler_metadata.json");
  const double alpha = real_from(meta.at("_alpha"));
  const double eps = real_from(meta.at("_eps"));
  const Tensor masses =
      storage::map_file(folder / "sumtree.memmap", {size}, at::kDouble, MapMode::Private);
  const Array<double> priorities({size});
  std::ranges::transform(items_of<double>(masses), priorities.items.begin(), [&](double mass) {
    if (mass < 0) return mass;
    return alpha > 0 ? std::max(std::pow(mass, 1 / alpha) - eps, 0.0) : 1;
  });
  const Json::Array& greatest = meta.at("_max_priority").items();
  const bool has_greatest = !greatest.empty() && !greatest[0].is_null();
  return make_tensordict({{"priorities", priorities.tensor},
                          {"max_priority", saved_real(has_greatest ? real_from(greatest[0]) : 1)},
                          {"alpha", saved_real(alpha)},
                          {"beta", saved_real(real_from(meta.at("_beta")))},
                          {"eps", saved_real(eps)}},
                         {});
}

TensorDict read_sampler(const fs::path& folder, int64_t size) {
  if (fs::exists(folder / "sampler_metadata.json")) return read_priorities(folder, size);
  TensorDict state = make_node({});
  if (!fs::exists(folder / storage::kMeta)) return state;
  const TensorDict pass = storage::load(folder, {.mode = MapMode::Private});
  if (pass.get("_sample_list").is_tensor() && integer_in(pass, "len_storage", 0, INT64_MAX) == size)
    set(state, "remaining", pass.tensor("_sample_list"));
  return state;
}

TensorDict read_state(const fs::path& path, int64_t ndim, bool allow_pickle) {
  const Json buffer = read_json(path / "buffer_metadata.json");
  const Json writer = read_json(path / "writer" / "metadata.json");
  const Json stored = read_json(path / "storage" / "storage_metadata.json");
  const auto count_in = [](const Json& meta, const char* name) {
    return saved_integer(meta.get(name).is_null() ? 0 : meta.at(name).count());
  };
  TensorDict state = make_tensordict({{"replay_version", saved_integer(kStateVersion)},
                                      {"ndim", saved_integer(ndim)},
                                      {"batch_size", count_in(buffer, "batch_size")},
                                      {"write_count", count_in(writer, "write_count")}},
                                     {});
  if (fs::exists(path / "rng_state")) {
    const TensorDict saved = storage::load(path / "rng_state", {.mode = MapMode::Private});
    set(state, "generator", saved.tensor("rng_state"));
  }
  const int64_t size = stored.at("len").count();
  if (size == 0) return state;
  const TensorDict rows = stored.at("is_pytree").flag()
                              ? read_pytree(path / "storage", stored.at("metadata"), ndim)
                              : storage::load(path / "storage", {.mode = MapMode::Private,
                                                                 .allow_pickle = allow_pickle});
  if (std::cmp_less(rows.dim(), ndim) || numel(rows.batch_size()) == 0) {
    fail(ErrorKind::Value, "the rows have batch size ", ShapeRef(rows.batch_size()),
         ", which does not fit a storage with ndim=", ndim);
  }
  const int64_t length = length_of("load", rows, 0);
  const int64_t lanes = numel(ShapeRef(rows.batch_size()).slice(1, ndim - 1)).expect_int();
  const int64_t filled = ((size - 1) / lanes) + 1;
  if (filled > length) {
    fail(ErrorKind::Value, "it has ", size, " rows, but with ndim=", ndim, " its storage holds ",
         length * lanes);
  }
  set(state, "rows", narrow(rows, 0, 0, filled));
  set(state, "length", saved_integer(length));
  set(state, "cursor", saved_integer(writer.at("cursor").count()));
  return set(state, "sampler_state", read_sampler(path / "sampler", filled * lanes));
}

}  // namespace

bool is_torchrl_save(const fs::path& path) {
  return fs::is_directory(path / "storage") &&
         !fs::exists(storage::current_version(path) / storage::kMeta);
}

TensorDict read_torchrl_save(const fs::path& path, int64_t ndim, bool allow_pickle) {
  return storage::reading(path, [&] { return read_state(path, ndim, allow_pickle); });
}

}  // namespace tensorgrove::replay
