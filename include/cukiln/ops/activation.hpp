#pragma once

namespace cukiln {

enum class Activation {
  sigmoid,  ///< 1 / (1 + exp(-x))
  silu,     ///< x * sigmoid(x)
};

}  // namespace cukiln
