#include "tensorgrove/storage/text_backing.h"

#include "tensorgrove/ops/walk.h"
#include "tensorgrove/storage/json_schema.h"

namespace tensorgrove::storage {
namespace {

[[noreturn]] void fail_one_file(const fs::path& path, bool tensors_are_shared) {
  if (!tensors_are_shared) fail_guarded("non-tensor data", path);
  fail(ErrorKind::Runtime, "non-tensor data cannot be written into the one file ", path.native(),
       ". Write the tensors alone, or keep the data in a folder.");
}

/// For text in an archive or a consolidated file, which cannot be rewritten in place.
class ReadOnlyText final : public Refusing<TextBacking> {
 public:
  ReadOnlyText(fs::path path, bool tensors_are_shared)
      : Refusing([this] { fail_one_file(path_, tensors_are_shared_); }),
        path_(std::move(path)),
        tensors_are_shared_(tensors_are_shared) {}

  MapMode mode() const override { return MapMode::Guarded; }

  std::optional<TextLink> link(const ObjectArray& /*view*/) override {
    return TextLink{Json().add("kind", "refusal").add("shared", tensors_are_shared_), path_};
  }

 private:
  fs::path path_;
  bool tensors_are_shared_;
};

void for_each_text(const TensorDict& td, c10::function_ref<void(const ObjectArray&)> action) {
  for (const TensorDict& node : nodes_of(td)) {
    if (node->kind() == Node::Kind::NonTensor) action(as_non_tensor(node).array());
  }
}

}  // namespace

CellMap::CellMap(std::vector<int64_t> listed) : count_(std::ssize(listed)) {
  const auto is_gap = [](int64_t a, int64_t b) { return b != a + 1; };
  if (std::ranges::adjacent_find(listed, is_gap) != listed.end())
    listed_ = std::move(listed);
  else if (!listed.empty())
    first_ = listed.front();
}

CellMap::CellMap(const Json& stored) {
  if (stored.find<Json::Array>() == nullptr) {
    first_ = stored.at("first").count();
    count_ = stored.at("count").count();
    return;
  }
  for (const Json& position : stored.items()) listed_.push_back(position.count());
  count_ = std::ssize(listed_);
}

Json CellMap::to_json() const {
  if (is_range()) return Json().add("first", first_).add("count", count_);
  return Json::Array(listed_.begin(), listed_.end());
}

CellMap CellMap::of_view(const ObjectArray& view) const {
  const Layout& layout = view.layout();
  if (layout.numel() == 0) return {0, 0};
  if (is_range() && layout.is_contiguous()) return {first_ + layout.offset, layout.numel()};
  return CellMap(positions(view.positions()));
}

std::vector<int64_t> CellMap::positions(c10::IntArrayRef cells) const {
  std::vector<int64_t> positions(cells.empty() ? count_ : cells.size());
  for (int64_t at = 0; at < std::ssize(positions); ++at)
    positions[at] = (*this)[cells.empty() ? at : cells[at]];
  return positions;
}

std::vector<int64_t> CellMap::cells_in(int64_t first, int64_t count) const {
  if (is_range()) {
    const int64_t begin = std::max<int64_t>(first - first_, 0);
    return CellMap(begin, std::max<int64_t>(std::min(first + count - first_, count_) - begin, 0))
        .positions();
  }
  const auto position = [&](int64_t cell) { return listed_[cell]; };
  if (sorted_.empty()) {
    sorted_ = CellMap(0, count_).positions();
    std::ranges::sort(sorted_, {}, position);
  }
  return {std::ranges::lower_bound(sorted_, first, {}, position),
          std::ranges::lower_bound(sorted_, first + count, {}, position)};
}

TextBacking* backing_of(const ObjectArray& array) {
  return dynamic_cast<TextBacking*>(array.backing().get());
}

TensorDict share_text(const TensorDict& td, bool replaces_refusals) {
  for_each_text(td, [&](const ObjectArray& array) {
    const MapMode mode =
        backing_of(array) != nullptr ? backing_of(array)->mode() : MapMode::Private;
    if (mode == MapMode::Shared || (mode == MapMode::Guarded && !replaces_refusals)) return;
    array.set_backing(
        memory_backing(File::anonymous(), {0, array.all_cells().layout().numel()}, 0));
  });
  return td;
}

TensorDict refuse_text_writes(const TensorDict& td, const Region& region) {
  if (region.mode() == MapMode::Private) return td;
  const auto refusal = std::make_shared<ReadOnlyText>(region.path(), region.is_shared());
  for_each_text(td, [&](const ObjectArray& array) { array.set_backing(refusal); });
  return td;
}

std::optional<TextLink> link_of(const TensorDict& leaf) {
  if (leaf->kind() != Node::Kind::NonTensor) return {};
  const ObjectArray array = as_non_tensor(leaf).array();
  return backing_of(array) != nullptr ? backing_of(array)->link(array) : std::nullopt;
}

void follow_link(const TensorDict& leaf, const TextLink& link) {
  std::optional<File> memory;
  if (link.descriptor >= 0) memory.emplace(File::adopt(link.descriptor));
  const ObjectArray array = as_non_tensor(leaf).array();
  const Json& description = link.description;
  const Json& cells = description.get("cells");
  if (!array.spans_its_cells() ||
      (!cells.is_null() && CellMap(cells).size() != array.layout().numel()))
    fail(ErrorKind::Value, "pickled non-tensor data does not fit the data that it was a part of");
  if (memory)
    array.set_backing(
        memory_backing(*std::move(memory), CellMap(cells), description.at("seen").count()));
  else if (description.at("kind").text() == "refusal")
    array.set_backing(std::make_shared<ReadOnlyText>(link.path, description.at("shared").flag()));
  else
    array.set_backing(folder_backing(link, leaf));
}

void fail_guarded(const std::string& subject, const fs::path& path) {
  fail(ErrorKind::Runtime, subject, " is mapped privately from ", path.native(),
       R"(, so this write would not reach the file. Load it with mode="r+" to write to the file, )",
       R"(or with mode="r" to keep changes in memory.)");
}

}  // namespace tensorgrove::storage
