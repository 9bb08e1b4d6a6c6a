#pragma once

#include "tensorgrove/transforms/image_kernel.h"
#include "tensorgrove/transforms/shapes.h"

/// The image kernel on tensors. It runs as the torch operator `tensorgrove::transform_image`, so
/// that a dispatch mode or a recorder of ATen calls sees it, and gets the same bits.
namespace tensorgrove::transforms {

struct Resizing {
  int64_t rows;
  int64_t columns;
  Interpolation interpolation;
};

/// Any of ToTensorImage, GrayScale and Resize, in that order.
struct ImageSteps {
  std::optional<ImageOptions> conversion;
  bool is_gray = false;
  std::optional<Resizing> resizing;
};

/// The result of `steps`, as a new contiguous tensor. It is undefined unless `image` is a uint8 or
/// float32 CPU tensor with no gradient, its shape suits the steps, and they have work to do.
Tensor try_image_kernel(const ImageSteps& steps, const Tensor& image);

}  // namespace tensorgrove::transforms
