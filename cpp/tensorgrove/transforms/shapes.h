#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms of shapes and images. Dimension 0 is the first after the environment's batch size,
/// and -1 is the last.
namespace tensorgrove::transforms {

/// Joins the dimensions from `first_dim` to `last_dim` into one.
TransformPtr flatten_observation(const TransformKeys& keys, int64_t first_dim, int64_t last_dim);
/// These add or remove a dimension of size one in outputs, and do the opposite in inputs.
TransformPtr unsqueeze_transform(const TransformKeys& keys, int64_t dim);
TransformPtr squeeze_transform(const TransformKeys& keys, int64_t dim);
/// Reorders the last dimensions. `dims` counts from the end: `{-1, -2}` transposes.
TransformPtr permute_transform(const TransformKeys& keys, c10::IntArrayRef dims);

struct ImageOptions {
  /// Divide by 255. By default, if the image holds integers.
  std::optional<bool> from_int;
  /// Give a single image a leading dimension.
  bool unsqueeze = false;
  at::ScalarType dtype = at::kFloat;
  /// Move the channels only if the last dimension has size 3.
  bool shape_tolerant = false;
};

/// Moves an image's channels from last to first, and scales its values to between 0 and 1.
TransformPtr to_tensor_image(const TransformKeys& keys, const ImageOptions& options = {});

/// Turns three colour channels, which come before the height and width, into one.
TransformPtr gray_scale(const TransformKeys& keys);
/// Scales the last two dimensions. `interpolation` is "bilinear" or "bicubic", which are
/// antialiased, "nearest" or "nearest-exact".
TransformPtr resize(const TransformKeys& keys, int64_t rows, int64_t columns,
                    std::string_view interpolation = "bilinear");
/// Crops the last two dimensions around their middle, or pads them with zeros.
TransformPtr center_crop(const TransformKeys& keys, int64_t rows, int64_t columns);

}  // namespace tensorgrove::transforms
