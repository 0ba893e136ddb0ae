#include <algorithm>
#include <bit>
#include <chrono>
#include <optional>
#include <utility>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/nccl_communicator.h"
#include "comm/transfer.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

using comm::SendList;
using Message = NcclCommunicator::Message;

// This is an allowance for NCCL's own buffers and code.
constexpr std::size_t kLibraryBytes = std::size_t{1} << 30;
constexpr std::size_t kMessageAlignment = sizeof(uint4);
constexpr std::chrono::seconds kConnectionTime{300};

// A message is a send list's rows in order, with nothing between them.
std::size_t message_bytes(const SendList& send_list) {
  std::size_t rows = 0;
  for (const SendList::Run& run : send_list.runs) rows += run.rows;
  return rows * send_list.from_bytes.count;
}

bool is_contiguous(const SendList& send_list, BufferView rows) {
  return send_list.runs.size() == 1 &&
         (send_list.runs.front().rows == 1 || std::cmp_equal(send_list.from_bytes.count, rows.stride));
}

BufferView source_of(const SendList& send_list, const SendList::Run& run, BufferView from) {
  return {from.row(run.from_row) + send_list.from_bytes.first, from.stride};
}

BufferView target_of(const SendList& send_list, const SendList::Run& run, BufferView to) {
  return {to.row(run.to_row) + send_list.to_byte, to.stride};
}

class NcclLink final : public comm::DeviceLink {
 public:
  explicit NcclLink(int device) : device_(device), id_(std::bit_cast<DeviceId>(open_device(device).uuid)) {}
  ~NcclLink() override { cudaSetDevice(device_); }  // on which the members are released

  std::string name() const override { return library_.name; }
  DeviceId device() const override { return id_; }
  std::string obstacle() const override { return library_.obstacle; }
  std::size_t memory_bytes(std::size_t staging_bytes) const override {
    return library_.obstacle.empty() ? staging_bytes + kLibraryBytes : 0;
  }

  UniqueId make_unique_id() override {
    use_device(device_);
    return NcclCommunicator::make_id(library_).bytes;
  }

  void connect(ConnectOptions options) override {
    use_device(device_);
    rank_ = options.rank;
    staging_bytes_ = options.staging_bytes + 2 * kMessageAlignment * options.ranks;
    staging_ = allocate_on_device(staging_bytes_);
    deadline_ = std::chrono::steady_clock::now() + kConnectionTime;
    communicator_.emplace(library_, nccl::UniqueId{options.id}, options.ranks, rank_,
                          [this, watch = options.watch] {
                            watch();
                            if (deadline_ && std::chrono::steady_clock::now() > *deadline_)
                              fail("{} did not connect the GPUs in {} s; see NCCL_SOCKET_IFNAME", name(),
                                   kConnectionTime.count());
                          });
    warm_up(options.ranks);
    deadline_.reset();
  }

  void exchange(int first, std::span<const SendList> sends, std::span<const SendList> receives,
                BufferView from, BufferView to) override {
    use_device(device_);
    staged_ = 0;
    sends_.clear();
    receives_.clear();
    packing_.clear();
    unpacking_.clear();
    const SendList* last_sent = nullptr;
    for (int index = 0; index < std::ssize(sends); ++index) {
      const int peer = first + index;
      const SendList& out = sends[index];
      const SendList& in = receives[index];
      if (peer == rank_) {
        for (const SendList::Run& run : in.runs)
          packing_.push_back(
              {source_of(in, run, from), target_of(in, run, to), run.rows, in.from_bytes.count});
        continue;
      }
      if (!out.runs.empty()) {
        const bool repeated = last_sent != nullptr && out == *last_sent;
        sends_.push_back({peer, repeated ? sends_.back().data : pack(out, from), message_bytes(out)});
        last_sent = &out;
      }
      if (!in.runs.empty()) receives_.push_back({peer, unpack(in, to), message_bytes(in)});
    }
    check(launch_moves(packing_, communicator_->stream()), "packing rows");
    communicator_->enqueue(sends_, receives_);
    check(launch_moves(unpacking_, communicator_->stream()), "unpacking rows");
    communicator_->synchronize();
  }

 private:
  // NCCL joins two ranks, and takes memory for that, when they first exchange something. So all do it now,
  // which also shows that bytes arrive.
  void warm_up(int ranks) {
    std::vector<int> numbers(ranks, -1);
    numbers[rank_] = rank_;
    auto* const slots = reinterpret_cast<int*>(staging_.get());
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer == rank_) continue;
      sends_.push_back({peer, reinterpret_cast<std::byte*>(slots + rank_), sizeof(int)});
      receives_.push_back({peer, reinterpret_cast<std::byte*>(slots + peer), sizeof(int)});
    }
    const auto copy = [&](int* to, const int* from, cudaMemcpyKind direction) {
      check(cudaMemcpyAsync(to, from, ranks * sizeof(int), direction, communicator_->stream()),
            "greeting other GPUs");
      communicator_->synchronize();
    };
    copy(slots, numbers.data(), cudaMemcpyHostToDevice);
    communicator_->enqueue(sends_, receives_);
    communicator_->synchronize();  // since a copy to the host would wait without watching
    copy(numbers.data(), slots, cudaMemcpyDeviceToHost);
    for (int peer = 0; peer < ranks; ++peer) {
      if (numbers[peer] != peer) fail("{} brought wrong bytes from rank {} to rank {}", name(), peer, rank_);
    }
  }

  // These two return where the message lies, and note the moves that it needs.
  std::byte* pack(const SendList& send_list, BufferView from) {
    if (is_contiguous(send_list, from)) return source_of(send_list, send_list.runs.front(), from).data;
    return stage(send_list, [&](const SendList::Run& run, BufferView staged) {
      packing_.push_back({source_of(send_list, run, from), staged, run.rows, send_list.from_bytes.count});
    });
  }

  std::byte* unpack(const SendList& send_list, BufferView to) {
    if (is_contiguous(send_list, to)) return target_of(send_list, send_list.runs.front(), to).data;
    return stage(send_list, [&](const SendList::Run& run, BufferView staged) {
      unpacking_.push_back({staged, target_of(send_list, run, to), run.rows, send_list.from_bytes.count});
    });
  }

  // Reserves staging memory for the message, and calls `visit(run, the run's part of that memory)`.
  template <typename Visit>
  std::byte* stage(const SendList& send_list, Visit visit) {
    std::byte* const message = staging_.get() + staged_;
    staged_ += round_up(message_bytes(send_list), kMessageAlignment);
    if (staged_ > staging_bytes_) fail("a collective outgrew its {} bytes of staging memory", staging_bytes_);
    BufferView next{message, static_cast<std::size_t>(send_list.from_bytes.count)};
    for (const SendList::Run& run : send_list.runs) {
      visit(run, next);
      next.data = next.row(run.rows);
    }
    return message;
  }

  const int device_;
  const DeviceId id_;
  const nccl::Library library_ = nccl::load();
  int rank_ = 0;
  std::optional<std::chrono::steady_clock::time_point> deadline_;  // while connecting
  DeviceBlock staging_;
  std::size_t staging_bytes_ = 0;
  std::optional<NcclCommunicator> communicator_;

  // These belong to the exchange that is running.
  std::size_t staged_ = 0;
  std::vector<Message> sends_, receives_;
  std::vector<Move> packing_, unpacking_;
};

}  // namespace

std::unique_ptr<comm::DeviceLink> make_link(int device) { return std::make_unique<NcclLink>(device); }

}  // namespace moesaic::cuda
