#include <utility>

#include "decode_step_suite.h"

namespace logitkit {
namespace {

struct OnCpu {
  template <class T>
  class Array {
   public:
    explicit Array(std::vector<T> values) : values_(std::move(values)) {}

    [[nodiscard]] T* data() const { return values_.data(); }
    [[nodiscard]] MutableView view(const Dims& shape) const {
      return logitkit::view(data(), shape);
    }
    [[nodiscard]] std::vector<T> read() const { return values_; }

   private:
    mutable std::vector<T> values_;
  };

  static bool is_present() { return true; }
  static Context context() { return Context::cpu(); }
};

}  // namespace

INSTANTIATE_TYPED_TEST_SUITE_P(Cpu, DecodeStep, OnCpu);

}  // namespace logitkit
