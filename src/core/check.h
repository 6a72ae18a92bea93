#pragma once

#include <cstdint>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>

#include "logitkit/error.h"
#include "logitkit/view.h"

namespace logitkit {

std::ostream& operator<<(std::ostream& stream, const Dims& dims);

template <class Part>
void print(std::ostream& stream, const Part& part) {
  stream << part;
}
/// With the fewest digits that tell it from its neighbours.
void print(std::ostream& stream, float part);

/// Throws an `Error` that reads "op: " and then the parts. They come by value, so that the checks
/// that pass can keep them in registers.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Error::Kind kind, std::string_view op,
                                                 Parts... parts) {  // NOLINT(performance-*)
  std::ostringstream message;
  message << op << ": ";
  (print(message, parts), ...);
  throw Error(kind, message.str());
}

inline constexpr std::initializer_list<DType> kIndexTypes = {DType::kInt32, DType::kInt64};
inline constexpr std::initializer_list<DType> kFloatTypes = {DType::kFloat32, DType::kFloat16,
                                                             DType::kBFloat16};

bool is_empty(const View& view);

/// Whether two views of one shape hold each element in the same bytes.
bool is_same_array(const View& a, const View& b);

/// The checks on one op's arguments. `name` is always the argument's.
class Checker {
 public:
  Checker(std::string_view op, Device device) : op_(op), device_(device) {}

  template <class... Parts>
  void value(bool holds, const Parts&... parts) const {
    if (!holds) fail(Error::Kind::kValue, op_, parts...);
  }

  template <class... Parts>
  void index(bool holds, const Parts&... parts) const {
    if (!holds) fail(Error::Kind::kIndex, op_, parts...);
  }

  /// Above 0, and with a finite reciprocal: neither infinite nor subnormal.
  void positive(std::string_view name, float number) const;

  /// A well-formed array of one of `dtypes`, on the op's device.
  void array(std::string_view name, const View& view, std::initializer_list<DType> dtypes) const;

  /// The same, but it may also lie on the host.
  void small_array(std::string_view name, const View& view,
                   std::initializer_list<DType> dtypes) const;

  /// An `array` of a model's, which on the host may begin at any byte: a checkpoint that is mapped
  /// from its file, as GPT-2's is, leaves it so.
  void parameter(std::string_view name, const View& view,
                 std::initializer_list<DType> dtypes) const;

  void shape(std::string_view name, const View& view, const Dims& expected) const;

  /// An `array` of that shape, each element in a place of its own.
  void output(std::string_view name, const View& view, std::initializer_list<DType> dtypes,
              const Dims& expected) const;

  /// An array that is written shares no byte with `other`.
  void apart(std::string_view name, const View& output, std::string_view other_name,
             const View& other) const;

 private:
  std::string_view op_;
  Device device_;
};

}  // namespace logitkit
