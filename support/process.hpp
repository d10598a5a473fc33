// Mends what would otherwise turn a trouble of the process into damage or an abort.
#pragma once

namespace cukiln {

/// Takes the number of each closed standard stream, which the next file would get, and the log with it. The
/// stream still fails as a closed one does. Also makes LLVM throw std::bad_alloc where it would abort.
void prepare_process();

}  // namespace cukiln
