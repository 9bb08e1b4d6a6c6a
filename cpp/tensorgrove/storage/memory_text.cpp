// Non-tensor data backed by shared memory. Each process keeps its own objects, and replays a shared
// log of writes before it reads. So objects that are never written are never serialised.

#include <fcntl.h>

#include <cerrno>
#include <cstring>
#include <map>

#include "tensorgrove/storage/object_codec.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::storage {
namespace {

/// `end` moves only after a record is complete, so a writer may die at any point.
struct LogHeader {
  std::atomic<int64_t> start;
  std::atomic<int64_t> end;
  /// The log's size after it was last compacted.
  std::atomic<int64_t> compacted;
};
/// Offsets in the log count from this one in its file.
constexpr int64_t kFirstRecord = 4096;

/// A write: `count` cells from `first` on get the object encoded in the `size` bytes that follow.
struct Record {
  int64_t first;
  int64_t count;
  int64_t size;
};

void append_record(std::string& log, int64_t first, int64_t count, Bytes object) {
  const Record record{.first = first, .count = count, .size = std::ssize(object)};
  log.append(reinterpret_cast<const char*>(&record), sizeof record).append(object);
}

std::vector<std::pair<Record, Bytes>> records_of(Bytes log) {
  std::vector<std::pair<Record, Bytes>> records;
  while (log.size() >= sizeof(Record)) {
    Record record{};
    std::memcpy(&record, log.data(), sizeof record);
    records.emplace_back(record, log.substr(sizeof record, record.size));
    log = log.substr(sizeof record + record.size);
  }
  return records;
}

std::string encode(const Object& item) {
  // JSON would turn Python's tuples into lists.
  const std::optional<Json> json = codec().to_json(item);
  if (json && (item.hosted() == nullptr || tuples_in(*json).is_null())) return "j" + json->dump();
  return "p" + codec().pickle(non_tensor(item));
}

Object decode(Bytes bytes) {
  if (bytes.front() == 'j') return codec().from_json(Json::parse(bytes.substr(1)));
  return codec().unpickle_fields(bytes.substr(1)).at(0).second;
}

/// A POSIX record lock, which is released if its process dies. Unlike flock, it also excludes
/// processes that share a descriptor. No Python code runs while it is held.
class LogLock {
 public:
  explicit LogLock(const File& file) : file_(file) {
    while (!set(F_WRLCK)) {
      if (errno != EINTR) fail_system("shared memory");
    }
  }
  LogLock(const LogLock&) = delete;
  LogLock& operator=(const LogLock&) = delete;
  ~LogLock() { set(F_UNLCK); }

 private:
  bool set(int16_t type) const {
    struct flock whole{};
    whole.l_type = type;
    return fcntl(file_.descriptor(), F_SETLKW, &whole) == 0;
  }

  const File& file_;
};

File with_header(File file) {
  if (file.status().size < kFirstRecord) file.resize(kFirstRecord);
  return file;
}

class MemoryText final : public TextBacking, public std::enable_shared_from_this<MemoryText> {
 public:
  MemoryText(File file, CellMap map, int64_t seen)
      : region_(with_header(std::move(file)), sizeof(LogHeader), {}),
        map_(std::move(map)),
        seen_(seen) {}

  MapMode mode() const override { return MapMode::Shared; }

  void refresh(const ObjectArray& cells) override {
    // Decoding runs Python code, so another thread may replay meanwhile. Then start again.
    while (header().end != seen_) {
      const int64_t from = seen_;
      const auto [log, end] = read_from(from);
      std::vector<std::pair<std::vector<int64_t>, Object>> writes;
      for (const auto& [record, bytes] : records_of(log)) {
        const bool is_all = map_.is_range() && record.first <= map_[0] &&
                            record.first + record.count >= map_[0] + map_.size();
        std::vector<int64_t> own =
            is_all ? std::vector<int64_t>() : map_.cells_in(record.first, record.count);
        if (is_all || !own.empty()) writes.emplace_back(std::move(own), decode(bytes));
      }
      if (seen_ != from) continue;
      seen_ = end;
      for (const auto& [own, item] : writes)
        own.empty() ? cells.fill(item) : cells.write(own, item);
      return;
    }
  }

  void stage(c10::IntArrayRef positions, c10::ArrayRef<Object> items,
             PendingList& pending) override {
    std::string records;
    std::string object = encode(items.front());
    if (positions.empty() && map_.is_range()) {
      append_record(records, map_[0], map_.size(), object);
    } else {
      size_t next = 0;
      for (const int64_t position : map_.positions(positions)) {
        if (items.size() > 1 && next++ > 0) object = encode(items[next - 1]);
        append_record(records, position, 1, object);
      }
    }
    pending.push_back(std::make_unique<Append>(shared_from_this(), std::move(records)));
  }

  std::optional<TextLink> link(const ObjectArray& view) override {
    Json description;
    description.add("cells", map_.of_view(view).to_json()).add("seen", seen_);
    return TextLink{.description = std::move(description), .descriptor = file().descriptor()};
  }

 private:
  struct Append final : PendingWrites {
    Append(std::shared_ptr<MemoryText> text, std::string records)
        : text(std::move(text)), records(std::move(records)) {}
    void prepare() override {}
    void commit() override { text->append(records); }

    std::shared_ptr<MemoryText> text;
    std::string records;
  };

  LogHeader& header() const { return *reinterpret_cast<LogHeader*>(region_.data()); }
  const File& file() const { return *region_.anonymous_file(); }

  /// The records from `offset` on, and where they end.
  std::pair<std::string, int64_t> read_from(int64_t offset) const {
    const LogLock lock(file());
    const int64_t start = std::max<int64_t>(offset, header().start);
    return {file().read_at(kFirstRecord + start, header().end - start), header().end};
  }

  void append(Bytes records) {
    const LogLock lock(file());
    constexpr int64_t kSmallLog = 1U << 16U;
    const bool is_current = seen_ == header().end;
    if (header().end - header().start > (2 * header().compacted) + kSmallLog) compact();
    add(records);
    // The writer need not replay its own records, unless it has others' to replay before them.
    if (is_current) seen_ = header().end;
  }

  void add(Bytes records) const {
    file().write_at(kFirstRecord + header().end, records);
    header().end += std::ssize(records);
  }

  /// Appends the last write to each range of cells again, and drops all earlier records. Offsets
  /// only grow, so a reader that is behind the new start simply replays from there.
  void compact() const {
    const int64_t end = header().end;
    const std::string log = file().read_at(kFirstRecord + header().start, end - header().start);
    const auto records = records_of(log);
    std::map<std::pair<int64_t, int64_t>, const Record*> last;
    for (const auto& [record, bytes] : records) last[{record.first, record.count}] = &record;
    std::string repeated;
    for (const auto& [record, bytes] : records) {
      if (last[{record.first, record.count}] == &record)
        append_record(repeated, record.first, record.count, bytes);
    }
    add(repeated);
    header().start = end;
    header().compacted = std::ssize(repeated);
#ifdef FALLOC_FL_PUNCH_HOLE
    fallocate(file().descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kFirstRecord, end);
#endif
  }

  Region region_;
  CellMap map_;
  /// The offset up to which this process has replayed the log.
  int64_t seen_;
};

}  // namespace

std::shared_ptr<TextBacking> memory_backing(File file, CellMap map, int64_t seen) {
  return std::make_shared<MemoryText>(std::move(file), std::move(map), seen);
}

}  // namespace tensorgrove::storage
