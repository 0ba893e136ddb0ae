#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cluster/control/cluster.h"
#include "cluster/remote_replica.h"
#include "cluster/replica_host.h"
#include "cluster/weight_checksums.h"
#include "engine/node.h"

namespace moesaic {

// Peers connects this node's engine to the other nodes of a deployment.
class Peers {
 public:
  // An Ended is called from any thread, perhaps more than once and before the constructor has returned.
  using Ended = std::function<void(bool failed, const std::string& reason)>;

  // Checks the checkpoint, and joins. Throws an Error that names what the nodes disagree on. On the head,
  // `remote_output` gets the outputs of the headless nodes' replicas.
  Peers(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
        std::shared_ptr<const Tokenizer> tokenizer, OutputSink remote_output, Ended ended);
  ~Peers();

  int vocabulary_size() const { return vocabulary_size_; }
  // Returns the links of this node's replicas. The output and the handlers of failures are left unset.
  NodeLinks links();
  // Returns, when all nodes have loaded, the longest context that all can hold. `node` is null on a head
  // without replicas. It is used until leave(), and must be destroyed before this object.
  int start(Node* node);

  // On the head, returns the replicas of the headless nodes, by their data-parallel ranks.
  std::map<int, Replica*> replicas();
  // On a headless node, this is the replicas' OutputSink.
  void send_to_head(StepOutput& output) { host_->send_to_head(output); }
  // On a node that serves HTTP, returns the sum over the other nodes, as last reported.
  ExpertCounts expert_load() const;

  // These end the deployment, unless it has ended.
  void abandon(const std::string& reason);
  void leave();

 private:
  struct Received {
    int member;
    message::Any message;
  };

  void receive(int member, const std::string& bytes);
  void handle(Received received);
  void end(bool failed, const std::string& reason);
  // Waits for a message of this kind from every other member.
  template <typename Message>
  std::map<int, Message> collect();
  void compare_kernels(const std::optional<message::Kernels>& own);
  void add_remote_replicas(int member, int kv_blocks);
  message::Sender sender_to(int member);
  void send_to_others(const message::Any& message, bool (*wanted)(const control::Member&));
  // The keys are the members that the reports are for.
  std::map<int, ExpertCounts> expert_reports() const;
  // Reports the expert load, and ends the remote requests that were dropped, until it is stopped.
  void run_periodic_work(const std::stop_token& stop);
  void end_dropped_requests();

  const ParallelOptions parallel_;
  const std::shared_ptr<const Tokenizer> tokenizer_;
  const OutputSink remote_output_;
  const Ended ended_;
  int vocabulary_size_ = 0;
  WeightChecksums checksums_;  // until start()

  // start() sets these three.
  Node* node_ = nullptr;
  std::map<int, RemoteReplica> remote_;
  std::optional<ReplicaHost> host_;

  std::mutex mutex_;  // guards these four, and is held while a message is handled
  std::condition_variable changed_;
  bool handling_ = false;  // from the end of start() until leave()
  std::vector<Received> unhandled_;
  std::optional<std::string> end_reason_;

  mutable std::mutex experts_mutex_;
  std::map<int, ExpertCounts> experts_;  // by member

  // These two have threads that use the rest.
  std::optional<control::Cluster> cluster_;
  std::jthread periodic_worker_;
};

}  // namespace moesaic
