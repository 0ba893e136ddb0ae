#include "backend/cuda/nccl/nccl_communicator.h"

#include <thread>

#include "core/error.h"

namespace moesaic::cuda {
namespace {

void check_result(const nccl::Library& library, nccl::Result result) {
  if (result != nccl::Result::Success && result != nccl::Result::InProgress) {
    fail("{} failed: {}; NCCL_DEBUG=WARN tells more, and VLLM_NCCL_SO_PATH=none does without it",
         library.name, library.get_error_string(result));
  }
}

}  // namespace

nccl::UniqueId NcclCommunicator::make_id(const nccl::Library& library) {
  nccl::UniqueId id{};
  check_result(library, library.get_unique_id(&id));
  return id;
}

NcclCommunicator::NcclCommunicator(const nccl::Library& library, nccl::UniqueId id, int ranks, int rank,
                                   std::function<void()> watch)
    : library_(library), watch_(std::move(watch)), comm_(nullptr, library.comm_abort) {
  nccl::Config config{.blocking = 0};
  nccl::Comm comm = nullptr;
  const nccl::Result result = library_.comm_init_rank_config(&comm, ranks, id, rank, &config);
  comm_.reset(comm);
  check_result(library_, result);
  while (!poll()) std::this_thread::yield();
}

void NcclCommunicator::enqueue(std::span<const Message> sends, std::span<const Message> receives,
                               cudaStream_t stream) {
  if (sends.empty() && receives.empty()) return;
  if (!comm_) fail("{} has been aborted", library_.name);
  check_result(library_, library_.group_start());
  // A group must be ended whatever happens in it, and its end reports the first failure.
  for (const auto& [peer, data, bytes] : sends)
    library_.send(data, bytes, nccl::DataType::Uint8, peer, comm_.get(), stream);
  for (const auto& [peer, data, bytes] : receives)
    library_.recv(data, bytes, nccl::DataType::Uint8, peer, comm_.get(), stream);
  check_result(library_, library_.group_end());
  while (!poll()) std::this_thread::yield();  // only then is the group in the stream
}

void NcclCommunicator::synchronize(cudaStream_t stream) {
  cudaError_t status = cudaStreamQuery(stream);
  for (; status == cudaErrorNotReady; status = cudaStreamQuery(stream)) {
    poll();
    std::this_thread::yield();
  }
  check(status, "exchanging rows with other GPUs");
}

bool NcclCommunicator::poll() {
  if (!comm_) fail("{} has been aborted", library_.name);
  try {
    watch_();
    nccl::Result state = nccl::Result::Success;
    check_result(library_, library_.comm_get_async_error(comm_.get(), &state));
    check_result(library_, state);
    return state == nccl::Result::Success;
  } catch (...) {
    aborting_ = std::async(std::launch::async, [comm = std::move(comm_)]() mutable { comm.reset(); });
    throw;
  }
}

}  // namespace moesaic::cuda
