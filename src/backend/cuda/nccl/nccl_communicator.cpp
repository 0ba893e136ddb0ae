#include "backend/cuda/nccl/nccl_communicator.h"

#include <mutex>
#include <thread>
#include <utility>
#include <vector>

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

// An abort ends a rank's kernels at once, but the process's last abort returns only when the graphs of all
// its ranks have been destroyed. So aborts have their own threads, which the last communicator to go joins.
class NcclCommunicator::Aborts {
 public:
  static std::shared_ptr<Aborts> of_process() {
    static std::mutex mutex;
    static std::weak_ptr<Aborts> current;
    const std::lock_guard lock(mutex);
    std::shared_ptr<Aborts> aborts = current.lock();
    if (!aborts) current = aborts = std::make_shared<Aborts>();
    return aborts;
  }

  void start(decltype(comm_) comm) {
    const std::lock_guard lock(mutex_);
    threads_.emplace_back([comm = std::move(comm)]() mutable { comm.reset(); });
  }

 private:
  std::mutex mutex_;
  std::vector<std::jthread> threads_;
};

nccl::UniqueId NcclCommunicator::make_id(const nccl::Library& library) {
  nccl::UniqueId id{};
  check_result(library, library.get_unique_id(&id));
  return id;
}

NcclCommunicator::NcclCommunicator(const nccl::Library& library, nccl::UniqueId id, int ranks, int rank,
                                   std::function<void()> watch)
    : aborts_(Aborts::of_process()),
      library_(library),
      watch_(std::move(watch)),
      comm_(nullptr, library.comm_abort) {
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
    abort();
    throw;
  }
}

void NcclCommunicator::abort() {
  if (comm_) aborts_->start(std::move(comm_));
}

}  // namespace moesaic::cuda
