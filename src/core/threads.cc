#include "core/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "core/check.h"
#include "logitkit/runtime.h"

namespace logitkit {
namespace {

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
}

std::atomic<int>& thread_limit() {
  static std::atomic<int> limit{usable_cores()};
  return limit;
}

/// Workers that help one caller at a time. The caller claims tasks too, and waits only for those
/// already begun, so a sleeping or descheduled worker delays nobody.
class Pool final : public Executor {
 public:
  [[nodiscard]] int num_threads() const override { return thread_limit(); }

  void parallel_for(int count, const std::function<void(int)>& task) override {
    const std::unique_lock turn(caller_, std::try_to_lock);
    if (!turn.owns_lock()) {
      for (int index = 0; index < count; ++index) task(index);
      return;
    }
    hire(std::min(count, num_threads()) - 1);
    task_ = &task;
    unfinished_ = count;
    unclaimed_ = count;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(sleep_);
      for (int index = 1; index < count; ++index) wake_.notify_one();
    }
    work();
    while (unfinished_ > 0) std::this_thread::yield();
  }

 private:
  /// About what a sleep and a wake cost: longer would take cores from the host's own threads.
  static constexpr std::chrono::microseconds kSpin{50};

  void hire(int wanted) {
    try {
      for (; workers_ < wanted; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // The threads that exist do all the tasks.
    }
  }

  void work() {
    int left = unclaimed_;
    while (left > 0) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      (*task_)(left - 1);
      --unfinished_;
      left = unclaimed_;
    }
  }

  [[noreturn]] void serve() {
    while (true) {
      work();
      const auto deadline = std::chrono::steady_clock::now() + kSpin;
      while (unclaimed_ == 0 && std::chrono::steady_clock::now() < deadline) {
      }
      if (unclaimed_ > 0) continue;
      std::unique_lock lock(sleep_);
      ++sleepers_;
      wake_.wait(lock, [this] { return unclaimed_ > 0; });
      --sleepers_;
    }
  }

  std::mutex caller_;
  int workers_ = 0;
  const std::function<void(int)>* task_ = nullptr;  // Stable while any task is unfinished.
  std::atomic<int> unclaimed_{0};
  std::atomic<int> unfinished_{0};
  std::mutex sleep_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_{0};
};

// A pool is never destroyed: its threads outlive main(). A forked child has none of those threads,
// and perhaps their locks, so it forgets the pool and makes another.
std::atomic<Pool*> current_pool{nullptr};
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

}  // namespace

Executor& executor_of(const Context& context) {
  if (context.executor() != nullptr) return *context.executor();
  Pool* pool = current_pool;
  if (pool != nullptr) return *pool;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

int threads_for(const Context& context, std::int64_t elements) {
  constexpr std::int64_t kElementsPerThread = 100'000;
  const std::int64_t most =
      std::min<std::int64_t>(elements / kElementsPerThread, executor_of(context).num_threads());
  return static_cast<int>(std::max<std::int64_t>(most, 1));
}

void set_num_threads(int count) {
  Checker("set_num_threads", Device::cpu())
      .value(count >= 1 && count <= kMaxThreads, "count must be 1 to ", kMaxThreads, ", got ",
             count);
  thread_limit() = count;
}

int get_num_threads() { return thread_limit(); }

}  // namespace logitkit
