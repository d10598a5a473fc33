// Giving up the GIL and taking it back, safely also in a daemon thread while the interpreter exits.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace cukiln::python {

/// Releases the GIL for a scope.
class Unlocked {
 public:
  Unlocked() { release(); }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() { acquire(); }

 private:
  friend class Relocked;

  static void release() { state_ = PyEval_SaveThread(); }
  static void acquire() noexcept {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Python is ending this thread, and unwinding C++ frames would abort. Wait instead, as 3.14 does
      // itself.
      while (true) ::pause();
    }
  }

  static inline thread_local PyThreadState* state_ = nullptr;
};

/// Holds the GIL again for a scope inside an Unlocked one.
class Relocked {
 public:
  Relocked() { Unlocked::acquire(); }
  Relocked(const Relocked&) = delete;
  ~Relocked() { Unlocked::release(); }
};

}  // namespace cukiln::python
