#include "backend/cuda/nccl/nccl_api.h"

#include <dlfcn.h>

#include "core/environment.h"
#include "core/error.h"

namespace moesaic::cuda::nccl {
namespace {

std::string describe(int version) {
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Library load_or_fail(const std::string& file) {
  void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail("NCCL cannot be loaded: {}", dlerror());
  const auto find = [&]<typename Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, symbol));
    if (function == nullptr) fail("{} has no {}: {} or later is needed", file, symbol, describe(kMinVersion));
  };
  Library library{};
  find("ncclGetVersion", library.get_version);
  find("ncclGetErrorString", library.get_error_string);
  find("ncclGetUniqueId", library.get_unique_id);
  find("ncclCommInitRankConfig", library.comm_init_rank_config);
  find("ncclCommGetAsyncError", library.comm_get_async_error);
  find("ncclCommAbort", library.comm_abort);
  find("ncclGroupStart", library.group_start);
  find("ncclGroupEnd", library.group_end);
  find("ncclSend", library.send);
  find("ncclRecv", library.recv);

  int version = 0;
  library.get_version(&version);
  library.name = describe(version);
  if (version < kMinVersion)
    fail("{} is {}: {} or later is needed", file, library.name, describe(kMinVersion));
  return library;
}

}  // namespace

Library load() {
  try {
    return load_or_fail(environment::value({"VLLM_NCCL_SO_PATH"}).value_or("libnccl.so.2"));
  } catch (const Error& fault) {
    return {{}, "NCCL", fault.what()};
  }
}

}  // namespace moesaic::cuda::nccl
