#pragma once

namespace cukiln::attention {

enum class KvLayout {
  NHD,  ///< (pages, page size, cache heads, head size)
  HND,  ///< (pages, cache heads, page size, head size)
};

}  // namespace cukiln::attention
