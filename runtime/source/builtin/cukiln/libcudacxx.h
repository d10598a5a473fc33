// Makes libcu++ the standard library. A name that is declared in std itself wins over this directive.
#pragma once

#include <cuda/std/version>

namespace cuda {
namespace std {}
}  // namespace cuda

namespace std {
using namespace ::cuda::std;
}
