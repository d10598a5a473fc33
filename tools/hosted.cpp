// The `cukiln` command as a library. The Python package runs `cukiln bench` through it, in its own process,
// so that libraries that only Python reaches become back ends. python/cukiln/_bench/host.py is the other
// side.
#include <deque>

#include "tools/bench/extensions.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/tool.hpp"

#include <cukiln/operation.hpp>

extern "C" {

/// Asks a back end for a step. Returns 0, or else 1 to be skipped or 2 for a failure, and then sets
/// `message`.
using cukiln_hosted_step = int (*)(int backend, int step, const char* call_json, void* stream,
                                   const char** message);

struct cukiln_hosted_backend {
  const char* operation;
  const char* name;
};

/// For one call in a process.
CUKILN_API int cukiln_run_hosted_tool(const char* const* words, int word_count,
                                      const cukiln_hosted_backend* backends, int backend_count,
                                      cukiln_hosted_step step);
}

namespace cukiln::cli {
namespace {

enum class HostedStep { make, run, finish, release };

/// The call's settings, and its tensors by address.
std::string hosted_call_json(const kit::Call& call) {
  json::Object tensors;
  for (const kit::TensorInfo* info : call.operation().tensors()) {
    for (const TensorView& view : call.list(info->index)) {
      tensors.try_emplace(info->name, json::Array{})
          .first->second.getAsArray()
          ->push_back(json::Object{{"address", reinterpret_cast<std::intptr_t>(view.data)},
                                   {"bytes", static_cast<std::int64_t>(view.storage_bytes())},
                                   {"dtype", static_cast<int>(view.dtype)},
                                   {"shape", json::Array(llvm::ArrayRef(view.shape, view.rank))},
                                   {"strides", json::Array(llvm::ArrayRef(view.strides, view.rank))}});
    }
  }
  std::string settings;
  for (const kit::FieldInfo* info : call.operation().fields()) {
    if (!call.values.has(info->index)) continue;
    settings += detail::concat(settings.empty() ? "\"" : ", \"", info->name,
                               "\": ", info->json(call.values.bits(info->index)));
  }
  std::string text = detail::concat("{\"settings\": {", settings, "}, \"tensors\": ");
  llvm::raw_string_ostream(text) << json::Value(std::move(tensors)) << "}";
  return text;
}

bench::Implementation make_hosted(cukiln_hosted_step ask, int backend, const kit::Call& call) {
  const auto take = [=](HostedStep step, const char* call_json, Stream stream) {
    const char* message = "it was interrupted";
    const int status = ask(backend, static_cast<int>(step), call_json, stream, &message);
    if (status != 0) throw Error(status == 1 ? ErrorCode::unsupported_target : ErrorCode::internal, message);
  };
  take(HostedStep::make, hosted_call_json(call).c_str(), nullptr);
  // What the back end holds goes when the last of its functions does.
  const std::shared_ptr<void> held(nullptr, [=](void*) {
    const char* ignored = nullptr;
    ask(backend, static_cast<int>(HostedStep::release), nullptr, nullptr, &ignored);
  });
  return {[take, held](Stream stream) { take(HostedStep::run, nullptr, stream); },
          [take, held](Stream stream) { take(HostedStep::finish, nullptr, stream); }};
}

}  // namespace
}  // namespace cukiln::cli

int cukiln_run_hosted_tool(const char* const* words, int word_count, const cukiln_hosted_backend* backends,
                           int backend_count, cukiln_hosted_step step) {
  using namespace cukiln;
  // A back end stays registered, so it must outlive this call.
  static std::deque<bench::Backend> registered;
  for (int index = 0; index < backend_count; ++index) {
    registered.emplace_back(backends[index].operation, backends[index].name,
                            bench::Backend::Maker([=](Runtime&, const kit::Call& call) {
                              return cli::make_hosted(step, index, call);
                            }));
  }
  return cli::run_tool({words, words + word_count});
}
