#include "backend/cuda/nccl/nccl_api.h"

// The toolkit's headers, which nccl.h includes, cannot stand beside the emulator's.
#if __has_include(<nccl.h>) && !defined(MOESAIC_EMULATED_CUDA)
#include <nccl.h>

#include <type_traits>

namespace moesaic::cuda::nccl {
namespace {

// This maps one of our types to NCCL's own.
template <typename T>
struct Theirs : std::type_identity<T> {};
template <>
struct Theirs<Result> : std::type_identity<ncclResult_t> {};
template <>
struct Theirs<DataType> : std::type_identity<ncclDataType_t> {};
template <>
struct Theirs<Comm> : std::type_identity<ncclComm_t> {};
template <>
struct Theirs<UniqueId> : std::type_identity<ncclUniqueId> {};
template <>
struct Theirs<Config> : std::type_identity<ncclConfig_t> {};
template <typename T>
struct Theirs<T*> : std::type_identity<typename Theirs<T>::type*> {};

template <typename Returned, typename... Parameters, typename Function>
constexpr bool matches(Returned (*Functions::* /*ours*/)(Parameters...), Function& /*theirs*/) {
  return std::is_same_v<typename Theirs<Returned>::type(typename Theirs<Parameters>::type...), Function>;
}

static_assert(matches(&Functions::get_version, ncclGetVersion));
static_assert(matches(&Functions::get_error_string, ncclGetErrorString));
static_assert(matches(&Functions::get_unique_id, ncclGetUniqueId));
static_assert(matches(&Functions::comm_init_rank_config, ncclCommInitRankConfig));
static_assert(matches(&Functions::comm_get_async_error, ncclCommGetAsyncError));
static_assert(matches(&Functions::comm_abort, ncclCommAbort));
static_assert(matches(&Functions::group_start, ncclGroupStart));
static_assert(matches(&Functions::group_end, ncclGroupEnd));
static_assert(matches(&Functions::send, ncclSend));
static_assert(matches(&Functions::recv, ncclRecv));

static_assert(sizeof(Result) == sizeof(ncclResult_t) && sizeof(DataType) == sizeof(ncclDataType_t));
static_assert(static_cast<int>(Result::Success) == ncclSuccess);
static_assert(static_cast<int>(Result::InProgress) == ncclInProgress);
static_assert(static_cast<int>(DataType::Uint8) == ncclUint8);
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId));
static_assert(kMinVersion == NCCL_VERSION(2, 17, 0));

constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;
static_assert(Config{}.magic == kDefaults.magic && Config::kUnset == kDefaults.blocking);
static_assert(offsetof(Config, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(Config, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(offsetof(Config, network) == offsetof(ncclConfig_t, netName));

}  // namespace
}  // namespace moesaic::cuda::nccl
#endif
