// Stands in for libnccl.so.2, among the emulated devices of one process. It is as strict as NCCL may be: a
// send ends only once it has been received, messages between two ranks must match in order and size, a
// group enters its stream only when the communicator is next polled, and the last rank to abort waits for the
// graphs of all.

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "backend/cuda/nccl/nccl_api.h"
#include "device_memory.h"

using namespace moesaic::cuda::nccl;

namespace {

constexpr Result kInvalidUsage{5};

struct Letter {
  std::vector<std::byte> bytes;
  bool received = false;
};

// The ranks that share an id.
struct Clique {
  std::set<int> ranks, devices, aborted;
  std::shared_ptr<int> in_use = std::make_shared<int>();  // Each group in a graph has a copy.
  std::map<std::pair<int, int>, std::deque<std::shared_ptr<Letter>>> mail;  // by sender and receiver
};

struct Operation {
  bool sends;
  void* data;
  std::size_t bytes;
  int peer;
  std::shared_ptr<Letter> letter;  // once it has been posted or taken
};

struct Group {
  Comm comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
  bool open = false;
  bool sound = true;
};

std::mutex mutex;
std::deque<Clique> cliques;
std::deque<std::shared_ptr<void>> communicators;  // kept, since a stream may still refer to an aborted one
thread_local Group group;

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

void copy(void* to, const void* from, std::size_t bytes) {
  const emulator::MemoryAccess access(current_device());
  std::memcpy(to, from, bytes);
}

}  // namespace

struct moesaic::cuda::nccl::NcclCommunicator {
  Clique& clique;
  int ranks, rank, device;
  bool failed = false;
  bool aborted = false;
  Group waiting;

  bool ready() const { return std::ssize(clique.ranks) == ranks && waiting.operations.empty(); }

  // Returns whether it is done.
  bool advance(Operation& operation) {
    auto& [sends, data, bytes, peer, letter] = operation;
    if (letter) return letter->received;
    if (sends) {
      letter = clique.mail[{rank, peer}].emplace_back(
          std::make_shared<Letter>(Letter{std::vector<std::byte>(bytes)}));
      copy(letter->bytes.data(), data, bytes);
      return false;
    }
    auto& letters = clique.mail[{peer, rank}];
    if (letters.empty()) return false;
    failed = failed || letters.front()->bytes.size() != bytes;
    if (failed) return false;
    letter = letters.front();
    letters.pop_front();
    copy(data, letter->bytes.data(), bytes);
    return letter->received = true;
  }
};

namespace {

Result add_to_group(const Operation& operation, DataType type, Comm comm, cudaStream_t stream) {
  const int owner = emulator::owner_of(operation.data);
  group.sound = group.sound && group.open && type == DataType::Uint8 && operation.peer >= 0 &&
                operation.peer < comm->ranks && comm->device == current_device() &&
                (owner == comm->device || owner < 0) &&
                (group.operations.empty() || (group.comm == comm && group.stream == stream));
  group.comm = comm;
  group.stream = stream;
  group.operations.push_back(operation);
  return group.sound ? Result::Success : kInvalidUsage;
}

}  // namespace

extern "C" {

Result ncclGetVersion(int* version) {
  *version = kMinVersion;
  return Result::Success;
}

const char* ncclGetErrorString(Result /*result*/) { return "invalid usage"; }

Result ncclGetUniqueId(UniqueId* id) {
  const std::lock_guard lock(mutex);
  cliques.emplace_back();
  const std::size_t number = cliques.size();
  std::memcpy(id->bytes.data(), &number, sizeof number);
  return Result::Success;
}

Result ncclCommInitRankConfig(Comm* comm, int ranks, UniqueId id, int rank, Config* config) {
  const std::lock_guard lock(mutex);
  std::size_t number = 0;
  std::memcpy(&number, id.bytes.data(), sizeof number);
  if (number == 0 || number > cliques.size() || rank < 0 || rank >= ranks || config->blocking != 0)
    return kInvalidUsage;
  Clique& clique = cliques[number - 1];
  if (!clique.devices.insert(current_device()).second || !clique.ranks.insert(rank).second)
    return kInvalidUsage;
  const auto made =
      std::make_shared<NcclCommunicator>(NcclCommunicator{clique, ranks, rank, current_device()});
  communicators.push_back(made);
  *comm = made.get();
  return Result::InProgress;
}

Result ncclCommGetAsyncError(Comm comm, Result* state) {
  std::unique_lock lock(mutex);
  *state = comm->failed ? kInvalidUsage : comm->ready() ? Result::Success : Result::InProgress;
  Group ended = std::exchange(comm->waiting, {});
  lock.unlock();
  if (ended.operations.empty()) return Result::Success;
  const cudaError_t status =
      emulator::enqueue(ended.stream, [comm, use = emulator::is_capturing() ? comm->clique.in_use : nullptr,
                                       operations = std::move(ended.operations)]() mutable {
        const std::lock_guard attempt(mutex);
        if (comm->aborted) return true;
        bool done = true;
        for (Operation& operation : operations) done = comm->advance(operation) && done;
        // A graph runs the group again at its next launch.
        if (done) std::ranges::for_each(operations, [](Operation& operation) { operation.letter = nullptr; });
        return done;
      });
  return status == cudaSuccess ? Result::Success : kInvalidUsage;
}

Result ncclCommAbort(Comm comm) {
  std::unique_lock lock(mutex);
  comm->failed = comm->aborted = true;
  Clique& clique = comm->clique;
  clique.aborted.insert(comm->rank);
  const bool is_last = clique.aborted == clique.ranks;
  lock.unlock();
  while (is_last && clique.in_use.use_count() > 1) std::this_thread::yield();
  return Result::Success;
}

Result ncclGroupStart() {
  group.open = true;
  return Result::Success;
}

Result ncclGroupEnd() {
  Group ended = std::exchange(group, {});
  if (!ended.open || !ended.sound) return kInvalidUsage;
  if (ended.operations.empty()) return Result::Success;
  const std::lock_guard lock(mutex);
  NcclCommunicator& comm = *ended.comm;
  if (comm.failed || !comm.ready()) return kInvalidUsage;
  comm.waiting = std::move(ended);
  return Result::InProgress;
}

Result ncclSend(const void* data, std::size_t count, DataType type, int peer, Comm comm,
                cudaStream_t stream) {
  return add_to_group({true, const_cast<void*>(data), count, peer}, type, comm, stream);
}

Result ncclRecv(void* data, std::size_t count, DataType type, int peer, Comm comm, cudaStream_t stream) {
  return add_to_group({false, data, count, peer}, type, comm, stream);
}

}  // extern "C"
