#include "tensorgrove/storage/compression.h"

#include <zlib.h>
#ifdef TENSORGROVE_BZIP2
#include <bzlib.h>
#endif
#ifdef TENSORGROVE_LZMA
#include <lzma.h>
#endif

#include <algorithm>
#include <array>
#include <memory>
#include <span>

namespace tensorgrove::storage {
namespace {

/// One library's stream, for compressing or for decompressing.
class Coder {
 public:
  Coder() = default;
  Coder(const Coder&) = delete;
  Coder& operator=(const Coder&) = delete;
  virtual ~Coder() = default;

  /// Consumes the front of `in` and fills the front of `out`. Returns whether the stream ended.
  virtual bool step(Bytes& in, std::span<char>& out, bool is_last) = 0;
};

constexpr size_t kBufferSize = size_t{1} << 18U;

void require(bool is_fine) {
  if (!is_fine)
    fail(ErrorKind::Value, "the compressed data, or the level of compression, is invalid");
}

/// Runs one step on a zlib, bzip2 or LZMA stream, all of which have the same field names.
template <class Stream, class Run>
auto advance(Stream& stream, Bytes& in, std::span<char>& out, Run run) {
  const size_t offered = std::min<size_t>(in.size(), INT32_MAX);
  stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(in.data()));
  stream.avail_in = offered;
  stream.next_out = reinterpret_cast<decltype(stream.next_out)>(out.data());
  stream.avail_out = out.size();
  const auto status = run();
  in.remove_prefix(offered - stream.avail_in);
  out = out.last(stream.avail_out);
  return status;
}

class Deflate final : public Coder {
 public:
  Deflate() { require(inflateInit2(&stream_, -MAX_WBITS) == Z_OK); }
  explicit Deflate(int level) : packs_(true) {
    require(deflateInit2(&stream_, level, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  }
  ~Deflate() override { (packs_ ? deflateEnd : inflateEnd)(&stream_); }

  bool step(Bytes& in, std::span<char>& out, bool is_last) override {
    const int status = advance(stream_, in, out, [&] {
      return (packs_ ? deflate : inflate)(&stream_, is_last ? Z_FINISH : Z_NO_FLUSH);
    });
    require(status == Z_OK || status == Z_STREAM_END);
    return status == Z_STREAM_END;
  }

 private:
  z_stream stream_{};
  bool packs_ = false;
};

#ifdef TENSORGROVE_BZIP2
class Bzip2 final : public Coder {
 public:
  Bzip2() { require(BZ2_bzDecompressInit(&stream_, 0, 0) == BZ_OK); }
  explicit Bzip2(int level) : packs_(true) {
    require(BZ2_bzCompressInit(&stream_, level, 0, 0) == BZ_OK);
  }
  ~Bzip2() override { (packs_ ? BZ2_bzCompressEnd : BZ2_bzDecompressEnd)(&stream_); }

  bool step(Bytes& in, std::span<char>& out, bool is_last) override {
    const int status = advance(stream_, in, out, [&] {
      return packs_ ? BZ2_bzCompress(&stream_, is_last ? BZ_FINISH : BZ_RUN)
                    : BZ2_bzDecompress(&stream_);
    });
    require(status >= BZ_OK);
    return status == BZ_STREAM_END;
  }

 private:
  bz_stream stream_{};
  bool packs_ = false;
};
#endif

#ifdef TENSORGROVE_LZMA
/// A raw stream, after ZIP's header: a version, a length of five, and five bytes of properties.
class Lzma final : public Coder {
 public:
  Lzma(Bytes& packed, int64_t size) {
    require(packed.size() >= kHeader && packed.substr(2, 2) == Bytes("\5\0", 2));
    require(lzma_properties_decode(filters_.data(), nullptr,
                                   reinterpret_cast<const uint8_t*>(packed.data()) + 4,
                                   5) == LZMA_OK);
    const std::unique_ptr<lzma_options_lzma, void (*)(void*)> options(
        static_cast<lzma_options_lzma*>(filters_[0].options), std::free);
    options->dict_size = std::min<int64_t>(options->dict_size, std::max<int64_t>(size, 4096));
    require(lzma_raw_decoder(&stream_, filters_.data()) == LZMA_OK);
    packed.remove_prefix(kHeader);
  }
  Lzma(int level, ByteSink take) {
    lzma_options_lzma options;  // which the preset fills in
    require(lzma_lzma_preset(&options, level) == 0);
    filters_[0].options = &options;
    std::array<uint8_t, kHeader> header{9, 4, 5, 0};
    require(lzma_properties_encode(filters_.data(), header.data() + 4) == LZMA_OK);
    take({reinterpret_cast<const char*>(header.data()), kHeader});
    require(lzma_raw_encoder(&stream_, filters_.data()) == LZMA_OK);
  }
  ~Lzma() override { lzma_end(&stream_); }

  bool step(Bytes& in, std::span<char>& out, bool is_last) override {
    const lzma_ret status = advance(
        stream_, in, out, [&] { return lzma_code(&stream_, is_last ? LZMA_FINISH : LZMA_RUN); });
    require(status == LZMA_OK || status == LZMA_STREAM_END);
    return status == LZMA_STREAM_END;
  }

 private:
  static constexpr size_t kHeader = 9;
  lzma_stream stream_{};
  std::array<lzma_filter, 2> filters_{{{LZMA_FILTER_LZMA1, nullptr}, {LZMA_VLI_UNKNOWN, nullptr}}};
};
#endif

[[noreturn]] void fail_method(Compression method) {
  fail(ErrorKind::Value, "this build cannot handle compression method ", static_cast<int>(method),
       ". It knows deflate (8), and with their libraries bzip2 (12) and LZMA (14).");
}

}  // namespace

void compress(Compression method, std::optional<int> level,
              c10::function_ref<void(ByteSink)> produce, ByteSink take) {
  std::unique_ptr<Coder> coder;
  if (method == Compression::Deflate) coder = std::make_unique<Deflate>(level.value_or(6));
#ifdef TENSORGROVE_BZIP2
  if (method == Compression::Bzip2) coder = std::make_unique<Bzip2>(level.value_or(9));
#endif
#ifdef TENSORGROVE_LZMA
  if (method == Compression::Lzma) coder = std::make_unique<Lzma>(level.value_or(6), take);
#endif
  if (!coder) fail_method(method);
  std::string buffer(kBufferSize, '\0');
  const auto feed = [&](Bytes bytes, bool is_last) {
    for (bool has_ended = false; is_last ? !has_ended : !bytes.empty();) {
      std::span<char> room(buffer);
      has_ended = coder->step(bytes, room, is_last);
      take(Bytes(buffer.data(), room.data()));
    }
  };
  produce([&](Bytes bytes) { feed(bytes, /*is_last=*/false); });
  feed({}, /*is_last=*/true);
}

void decompress(Compression method, Bytes packed, int64_t size, ByteSink take) {
  std::unique_ptr<Coder> coder;
  if (method == Compression::Deflate) coder = std::make_unique<Deflate>();
#ifdef TENSORGROVE_BZIP2
  if (method == Compression::Bzip2) coder = std::make_unique<Bzip2>();
#endif
#ifdef TENSORGROVE_LZMA
  if (method == Compression::Lzma) coder = std::make_unique<Lzma>(packed, size);
#endif
  if (!coder) fail_method(method);
  std::string buffer(std::min<size_t>(size, kBufferSize), '\0');
  while (size > 0) {
    const size_t unread = packed.size();
    std::span<char> room = std::span(buffer).first(std::min<size_t>(size, kBufferSize));
    const bool has_ended = coder->step(packed, room, false);
    const Bytes made(buffer.data(), room.data());
    take(made);
    size -= std::ssize(made);
    require(size == 0 || (!has_ended && (!made.empty() || packed.size() < unread)));
  }
}

uint32_t checksum(uint32_t crc, Bytes bytes) {
  return bytes.empty() ? crc
                       : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uint32_t checksum_of_zeros(int64_t count) {
  if (count == 0) return 0;
  const uint32_t half = checksum_of_zeros(count / 2);
  return checksum(crc32_combine(half, half, count / 2), Bytes("\0", count % 2));
}

}  // namespace tensorgrove::storage
