// For programs whose descriptions launch nothing.
#include <cukiln/operation.hpp>

const cukiln::SourceFiles& cukiln::kit::embedded_sources() {
  static const SourceFiles none;
  return none;
}
