#include "tensorgrove/transforms/shapes.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/_upsample_nearest_exact2d.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/upsample_nearest2d.h>

#include <cmath>
#include <numeric>

#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/image_mapping.h"

namespace tensorgrove::transforms {
namespace {

int64_t dim_at(const Context& context, int64_t dim) {
  if (dim >= 0 && context.batch_rank) return dim + static_cast<int64_t>(*context.batch_rank);
  return dim >= 0 && context.parent != nullptr ? dim + std::ssize(context.parent->batch_size())
                                               : dim;
}

TransformPtr reshaping(const char* name, const TransformKeys& keys, int64_t feature_dims,
                       const Mapping::Function& apply, const Mapping::Function& invert = {}) {
  return make_mapping(name, keys,
                      {.apply = apply,
                       .invert = invert,
                       .effect = Effect::Moves,
                       .feature_dims = feature_dims,
                       .is_pure = true,
                       .only_reshapes = true});
}

Mapping::Function adding_dim(int64_t dim) {
  return [=](const Context& context, const Tensor& x) { return x.unsqueeze(dim_at(context, dim)); };
}

Mapping::Function dropping_dim(int64_t dim) {
  return [=](const Context& context, const Tensor& x) { return x.squeeze(dim_at(context, dim)); };
}

Mapping::Function permuting(c10::DimVector dims) {
  return [dims = std::move(dims)](const Context&, const Tensor& x) {
    c10::DimVector places(dims.size());
    std::iota(places.begin(), places.end(), -std::ssize(dims));
    return x.movedim(dims, places);
  };
}

void check_size(const char* name, int64_t rows, int64_t columns) {
  if (rows < 1 || columns < 1)
    fail(ErrorKind::Value, name, ": the size must be positive, got ", rows, " by ", columns);
}

void check_rank(const char* name, const Tensor& image, int64_t rank) {
  if (image.dim() < rank)
    fail(ErrorKind::Type, name, ": an image needs at least ", rank, " dimensions, got shape ",
         image.sizes());
}

Tensor interpolated(const Tensor& planes, c10::IntArrayRef size, Interpolation mode) {
  if (mode == Interpolation::Nearest) return at::upsample_nearest2d(planes, size);
  if (mode == Interpolation::NearestExact) return at::_upsample_nearest_exact2d(planes, size);
  return mode == Interpolation::Bilinear ? at::_upsample_bilinear2d_aa(planes, size, false)
                                         : at::_upsample_bicubic2d_aa(planes, size, false);
}

/// Rollouts copy a contiguous result as plain bytes. On other devices that would gain nothing.
Tensor contiguous_on_cpu(const Tensor& image) {
  return image.is_cpu() ? image.contiguous() : image;
}

/// How many zeros go before `size` elements to centre them among `wanted`; negative to crop. When
/// cropping, halves round to even.
int64_t margin(int64_t size, int64_t wanted) {
  return wanted > size ? (wanted - size) / 2 : -std::lrint(static_cast<double>(size - wanted) / 2);
}

}  // namespace

TransformPtr flatten_observation(const TransformKeys& keys, int64_t first_dim, int64_t last_dim) {
  return reshaping("FlattenObservation", keys, -first_dim,
                   [=](const Context& context, const Tensor& x) {
                     return x.flatten(dim_at(context, first_dim), dim_at(context, last_dim));
                   });
}

TransformPtr unsqueeze_transform(const TransformKeys& keys, int64_t dim) {
  return reshaping("UnsqueezeTransform", keys, -dim - 1, adding_dim(dim), dropping_dim(dim));
}

TransformPtr squeeze_transform(const TransformKeys& keys, int64_t dim) {
  return reshaping("SqueezeTransform", keys, -dim, dropping_dim(dim), adding_dim(dim));
}

TransformPtr permute_transform(const TransformKeys& keys, c10::IntArrayRef dims) {
  const int64_t rank = std::ssize(dims);
  c10::DimVector inverse;
  for (int64_t dim = -rank; dim < 0; ++dim) {
    const int64_t* found = std::ranges::find(dims, dim);
    if (found == dims.end())
      fail(ErrorKind::Value, "PermuteTransform: ", dims, " is no permutation of ", -rank, " to -1");
    inverse.push_back(found - dims.end());
  }
  return make_mapping("PermuteTransform", keys,
                      {.apply = permuting(c10::DimVector(dims)),
                       .invert = permuting(inverse),
                       .effect = Effect::Moves,
                       .feature_dims = rank,
                       .is_pure = true});
}

TransformPtr to_tensor_image(const TransformKeys& keys, const ImageOptions& options) {
  const auto apply = [=](const Context&, const Tensor& pixels) {
    check_rank("ToTensorImage", pixels, 3);
    Tensor image =
        !options.shape_tolerant || pixels.size(-1) == 3 ? pixels.movedim(-1, -3) : pixels;
    if (options.from_int.value_or(!image.is_floating_point())) {
      if (!c10::isFloatingType(options.dtype))
        fail(ErrorKind::Type,
             "ToTensorImage: values that are divided by 255 need a real dtype, not ",
             dtype_name(options.dtype));
      image = (options.dtype == at::kDouble ? image.to(at::kDouble) : image).div(255);
    }
    image = contiguous_on_cpu(checked_cast("ToTensorImage", image, options.dtype));
    return options.unsqueeze && image.dim() == 3 ? image.unsqueeze(0) : image;
  };
  return make_image_mapping("ToTensorImage", keys, {.conversion = options},
                            {.apply = apply, .feature_dims = 3});
}

TransformPtr gray_scale(const TransformKeys& keys) {
  const auto apply = [](const Context&, const Tensor& image) {
    if (image.dim() < 3 || image.size(-3) != 3)
      fail(ErrorKind::Type,
           "GrayScale: expected three channels before the height and width, got shape ",
           image.sizes());
    const auto share = [&](int64_t channel, double weight) {
      return as_real(image.narrow(-3, channel, 1)).mul(weight);
    };
    const Tensor luma = share(0, kRedWeight).add(share(1, kGreenWeight)).add(share(2, kBlueWeight));
    return contiguous_on_cpu(luma.to(image.scalar_type()));
  };
  return make_image_mapping("GrayScale", keys, {.is_gray = true},
                            {.apply = apply, .feature_dims = 3});
}

TransformPtr resize(const TransformKeys& keys, int64_t rows, int64_t columns,
                    std::string_view interpolation) {
  check_size("Resize", rows, columns);
  // In the order of Interpolation.
  constexpr std::array<std::string_view, 4> kModes{"bilinear", "bicubic", "nearest",
                                                   "nearest-exact"};
  const auto* found = std::ranges::find(kModes, interpolation);
  if (found == kModes.end())
    fail(ErrorKind::Value, "Resize: the interpolation \"", interpolation, "\" is none of ",
         c10::Join(", ", kModes));
  const auto mode = static_cast<Interpolation>(found - kModes.begin());
  const auto apply = [=](const Context&, const Tensor& image) {
    check_rank("Resize", image, 2);
    if (image.size(-2) == rows && image.size(-1) == columns) return image;
    const Tensor real = image.is_floating_point() ? summable(image) : as_real(image);
    Tensor result = interpolated(real.reshape({1, -1, image.size(-2), image.size(-1)}).contiguous(),
                                 {rows, columns}, mode);
    // Bicubic interpolation can leave the range of an integer dtype.
    if (image.scalar_type() == at::kByte) {
      result = result.clamp(0, 255).round();
    } else if (!image.is_floating_point()) {
      result = bound_cast(result.round(), image.scalar_type());
    }
    c10::DimVector sizes(image.sizes().slice(0, image.dim() - 2));
    sizes.append({rows, columns});
    return result.to(image.scalar_type()).view(sizes);
  };
  return make_image_mapping(
      "Resize", keys, {.resizing = Resizing{rows, columns, mode}},
      {.apply = apply,
       .effect = mode == Interpolation::Bicubic ? Effect::Unknown : Effect::Monotone,
       .feature_dims = 2});
}

TransformPtr center_crop(const TransformKeys& keys, int64_t rows, int64_t columns) {
  check_size("CenterCrop", rows, columns);
  const auto apply = [=](const Context&, const Tensor& image) {
    check_rank("CenterCrop", image, 2);
    const int64_t top = margin(image.size(-2), rows);
    const int64_t left = margin(image.size(-1), columns);
    return contiguous_on_cpu(at::constant_pad_nd(
        image, {left, columns - image.size(-1) - left, top, rows - image.size(-2) - top}));
  };
  return make_mapping("CenterCrop", keys, {.apply = apply, .feature_dims = 2});
}

}  // namespace tensorgrove::transforms
