#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms of shapes and images. A dimension that is not negative counts from the end of the
/// parent's batch size.
namespace tensorgrove::transforms {

TransformPtr flatten(const TransformKeys& keys, int64_t first_dim, int64_t last_dim);
TransformPtr unsqueeze(const TransformKeys& keys, int64_t dim);
TransformPtr squeeze(const TransformKeys& keys, int64_t dim);
/// `dims` is a permutation of the last few, counted from the end.
TransformPtr permute(const TransformKeys& keys, c10::IntArrayRef dims);

struct ImageOptions {
  /// Divide by 255. By default, if the image holds integers.
  std::optional<bool> from_int;
  /// Give a single image a leading dimension.
  bool unsqueeze = false;
  at::ScalarType dtype = at::kFloat;
  /// Move the channels only if the last dimension has size 3.
  bool shape_tolerant = false;
};

/// From height, width and channels to channels first, and from 0 to 1.
TransformPtr to_tensor_image(const TransformKeys& keys, const ImageOptions& options = {});

// These take images with their channels first.
TransformPtr gray_scale(const TransformKeys& keys);
/// `interpolation` is "bilinear" or "bicubic", which are antialiased, "nearest" or "nearest-exact".
TransformPtr resize(const TransformKeys& keys, int64_t rows, int64_t columns,
                    std::string_view interpolation = "bilinear");
/// An image that is too small is padded with zeros.
TransformPtr center_crop(const TransformKeys& keys, int64_t rows, int64_t columns);

}  // namespace tensorgrove::transforms
