#pragma once

#include <cuda_runtime.h>

#include <array>
#include <climits>
#include <cstddef>
#include <string>

// The small part of NCCL's interface that is used. The library is loaded at run time, so the build needs
// nothing of it; where nccl.h is installed, a test holds these declarations against it.
namespace moesaic::cuda::nccl {

inline constexpr int kMinVersion = 21700;  // 2.17.0

enum class Result : int { Success = 0, InProgress = 7 };
enum class DataType : int { Uint8 = 1 };
using Comm = struct NcclCommunicator*;

struct UniqueId {
  std::array<char, 128> bytes;
};

// This is ncclConfig_t as it was in kMinVersion. A later version gives its further fields their defaults.
struct Config {
  static constexpr int kUnset = INT_MIN;

  std::size_t size = sizeof(Config);
  unsigned magic = 0xCAFEBEEF;
  unsigned version = kMinVersion;
  int blocking = kUnset;
  int cluster_size = kUnset;
  int min_blocks = kUnset;
  int max_blocks = kUnset;
  const char* network = nullptr;
};

struct Functions {
  Result (*get_version)(int* version);
  const char* (*get_error_string)(Result result);
  Result (*get_unique_id)(UniqueId* id);
  Result (*comm_init_rank_config)(Comm* comm, int ranks, UniqueId id, int rank, Config* config);
  Result (*comm_get_async_error)(Comm comm, Result* state);
  Result (*comm_abort)(Comm comm);
  Result (*group_start)();
  Result (*group_end)();
  Result (*send)(const void* data, std::size_t count, DataType type, int peer, Comm comm,
                 cudaStream_t stream);
  Result (*recv)(void* data, std::size_t count, DataType type, int peer, Comm comm, cudaStream_t stream);
};

struct Library : Functions {
  std::string name;      // with its version
  std::string obstacle;  // unless this is empty, nothing else here is of use
};

// Loads the file that VLLM_NCCL_SO_PATH names, or else libnccl.so.2. It stays loaded.
Library load();

}  // namespace moesaic::cuda::nccl
