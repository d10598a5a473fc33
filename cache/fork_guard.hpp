// A flock belongs to every process that has the descriptor. A child that inherited one would keep the lock
// after its parent was killed, so children lose these descriptors as they are forked.
#pragma once

#include <functional>

namespace cukiln::cache {

/// Runs `open`, which gives a descriptor or -1, at a time when no thread forks. Keeps errno.
int open_unshared(const std::function<int()>& open);
/// Before the descriptor is closed.
void forget_unshared(int fd);

}  // namespace cukiln::cache
