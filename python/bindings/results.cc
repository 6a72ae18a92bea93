#include "results.h"

#include "framework.h"

namespace logitkit::python {

nb::object Results::attribute(const Field& field) const {
  nb::object value = nb::steal(PyObject_GetAttr(out_.value.ptr(), field.name.ptr()));
  if (!value.is_valid()) out_.fail_type(kind_);
  return value;
}

MutableView Results::take(const Field& field, const Dims& shape) {
  nb::object& array = fields_.at(count_++);
  array = out_.is_none() ? new_array(api_, device_, field.dtype, shape) : attribute(field);
  const Argument argument{out_.op, field.label, array};
  if (array.is_none()) {
    argument.fail(Error::Kind::kValue, "must be an array, since the call asks for it, got None");
  }
  return arrays_.output(argument);
}

std::optional<MutableView> Results::take_if(bool wanted, const Field& field, const Dims& shape) {
  if (wanted) return take(field, shape);
  fields_.at(count_++) = nb::none();
  if (!out_.is_none() && !attribute(field).is_none()) {
    Argument{out_.op, field.label, {}}.fail(
        Error::Kind::kValue, "must be None, since the call does not ask for it, got an array");
  }
  return std::nullopt;
}

void Results::check_count(const Field& field, const View& taken, const char* count_name,
                          std::int64_t count) const {
  if (taken.rank() == 0 || taken.shape[taken.rank() - 1] == count) return;
  Argument{out_.op, field.label, {}}.fail(Error::Kind::kValue,
                                          "must be as wide as " + std::string(count_name) + ", " +
                                              std::to_string(count) + ", got " +
                                              std::to_string(taken.shape[taken.rank() - 1]));
}

nb::object Results::finish() const {
  if (!out_.is_none()) return nb::none();
  nb::list arrays;
  for (std::size_t index = 0; index < count_; ++index) arrays.append(fields_[index]);
  return arrays;
}

}  // namespace logitkit::python
