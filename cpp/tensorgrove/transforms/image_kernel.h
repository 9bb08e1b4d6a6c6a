#pragma once

#include <cstdint>

/// The CPU arithmetic of ToTensorImage, GrayScale and Resize. It goes through an image row by row,
/// so that intermediate results stay in the cache. Each step rounds as it would alone, so fused
/// steps give the same bits as separate ones.
namespace tensorgrove::transforms {

enum class Interpolation : uint8_t { Bilinear, Bicubic, Nearest, NearestExact };

/// How to compute one channel of one image. Sizes are positive, and strides count elements.
struct PlaneOptions {
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  /// Divide by 255. Only for bytes that become floats.
  bool scales;
  /// Take the luma of three channels, which are `channel_stride` apart.
  bool is_gray;
  int64_t channel_stride;
  int64_t out_rows;
  int64_t out_columns;
  Interpolation interpolation;
  /// Use AVX2 if the processor has it. The results are the same.
  bool allows_avx2;
};

/// Writes `out_rows` by `out_columns` contiguous values to `to`.
void transform_plane(const PlaneOptions& options, const uint8_t* from, uint8_t* to);
void transform_plane(const PlaneOptions& options, const uint8_t* from, float* to);
void transform_plane(const PlaneOptions& options, const float* from, float* to);

/// The weights of red, green and blue in the luma of ITU-R BT.601.
inline constexpr double kRedWeight = 0.2989;
inline constexpr double kGreenWeight = 0.587;
inline constexpr double kBlueWeight = 0.114;

}  // namespace tensorgrove::transforms
