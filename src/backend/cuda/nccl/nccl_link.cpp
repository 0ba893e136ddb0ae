#include <bit>
#include <chrono>
#include <optional>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/nccl/padded_dispatcher.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

// This is an allowance for NCCL's own buffers and code.
constexpr std::size_t kLibraryBytes = std::size_t{1} << 30;
constexpr std::chrono::seconds kConnectionTime{300};

class NcclLink final : public comm::DeviceLink {
 public:
  explicit NcclLink(int device) : device_(device), id_(std::bit_cast<DeviceId>(open_device(device).uuid)) {}
  ~NcclLink() override { cudaSetDevice(device_); }  // on which the members are released

  std::string name() const override { return library_.name; }
  DeviceId device() const override { return id_; }
  std::string obstacle() const override { return library_.obstacle; }
  std::size_t memory_bytes(const comm::LinkMemory& memory) const override {
    return library_.obstacle.empty() ? memory.staging_bytes + memory.padded_bytes + kLibraryBytes : 0;
  }

  UniqueId make_unique_id() override {
    use_device(device_);
    return NcclCommunicator::make_id(library_).bytes;
  }

  void connect(ConnectOptions options) override {
    use_device(device_);
    padded_bytes_ = options.memory.padded_bytes;
    deadline_ = std::chrono::steady_clock::now() + kConnectionTime;
    communicator_.emplace(library_, nccl::UniqueId{options.id}, options.rank.layout.ranks(),
                          options.rank.number, [this, watch = options.watch] {
                            watch();
                            if (deadline_ && std::chrono::steady_clock::now() > *deadline_)
                              fail("{} did not connect the GPUs in {} s; see NCCL_SOCKET_IFNAME", name(),
                                   kConnectionTime.count());
                          });
    exchange_.emplace(*communicator_, options.rank, options.memory.staging_bytes).warm_up();
    deadline_.reset();
  }

  void attach(DeviceAccess& executable) override {
    use_device(device_);
    const auto& own = dynamic_cast<const CudaExecutable&>(executable);
    stream_ = own.stream();
    dispatcher_.emplace(*exchange_, own, padded_bytes_);
    executable.set_watch([this] { communicator_->poll(); });
  }

  void enqueue(const comm::Transfer& transfer, BufferView from, BufferView to) override {
    use_device(device_);
    exchange_->enqueue(transfer, from, to, stream_);
  }
  void enqueue_padded(const op::MoeDispatch& op, const RowCounts& bound) override {
    dispatcher_->dispatch(op, bound);
  }
  void enqueue_padded(const op::MoeCombine& op) override { dispatcher_->combine(op); }

 private:
  const int device_;
  const DeviceId id_;
  const nccl::Library library_ = nccl::load();
  std::optional<std::chrono::steady_clock::time_point> deadline_;  // while connecting
  std::size_t padded_bytes_ = 0;
  cudaStream_t stream_ = nullptr;
  std::optional<NcclCommunicator> communicator_;
  std::optional<NcclExchange> exchange_;
  std::optional<PaddedDispatcher> dispatcher_;
};

}  // namespace

std::unique_ptr<comm::DeviceLink> make_link(int device) { return std::make_unique<NcclLink>(device); }

}  // namespace moesaic::cuda
