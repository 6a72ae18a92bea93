#pragma once

// The calls of a decode step through the C++ API, for either back end. The Python tests hold the
// same kernels against the oracle, but cannot reach tables of row pointers.
//
// `Backend` has `is_present()`, `context()` and `Array<T>`, which is made from a vector and has
// `data()`, `view(shape)` and `read()`.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <vector>

#include "logitkit/logitkit.h"

namespace logitkit {

using Floats = std::vector<float>;
using Ints = std::vector<int>;

inline constexpr float kBanned = -std::numeric_limits<float>::infinity();
inline constexpr int kBadArgument = static_cast<int>(Status::kInvalidArgument);

template <class Backend>
class DecodeStep : public testing::Test {
 protected:
  void SetUp() override {
    if (!Backend::is_present()) GTEST_SKIP() << "no CUDA GPU";
  }

  /// Slot 0 has token 0 in its output, and slot 1 has token 2.
  static Sampler two_slots(const SamplingParams& params) {
    Sampler sampler(Backend::context(), {.vocab_size = 3, .max_slots = 2});
    for (const int slot : {0, 1}) {
      const Ints output{2 * slot};
      sampler.start(Backend::context(), slot, params, {}, view(output));
    }
    return sampler;
  }

  template <class T>
  static auto array(const std::vector<T>& values) {
    return typename Backend::template Array<T>(values);
  }

  template <class... Arrays>
  static std::vector<std::uint64_t> addresses_of(const Arrays&... arrays) {
    return {reinterpret_cast<std::uintptr_t>(arrays.data())...};
  }
};

TYPED_TEST_SUITE_P(DecodeStep);

TYPED_TEST_P(DecodeStep, ProcessesRowsThatLieApart) {
  const Sampler sampler = this->two_slots({.temperature = 0.5F, .presence_penalty = 1});
  const auto first = this->array(Floats{1, 2, 3, 9});
  const auto second = this->array(Floats{4, 5, 6, 9});
  const auto out = this->array(Floats(8));
  const auto addresses = this->addresses_of(second, first);
  sampler.process(TypeParam::context(),
                  {.logits = RowPointers{view(addresses), DType::kFloat32, 4}}, out.view({2, 4}));
  EXPECT_EQ(out.read(), (Floats{6, 10, 12, kBanned, 2, 4, 4, kBanned}));
  EXPECT_EQ(first.read(), (Floats{1, 2, 3, 9}));
}

TYPED_TEST_P(DecodeStep, ProcessesSeveralPositionsAtEachAddressInPlace) {
  const Sampler sampler = this->two_slots({.frequency_penalty = 1});
  const auto first = this->array(Floats(6));
  const auto second = this->array(Floats(6));
  const auto addresses = this->array(this->addresses_of(first, second));
  const RowPointers rows{addresses.view({2}), DType::kFloat32, 3, 2};
  const Ints drafts{0, -1};
  const auto status = this->array(Ints(4, -7));
  sampler.process(TypeParam::context(), {.logits = rows, .drafts = view(drafts.data(), {2, 1})},
                  rows, status.view({2, 2}));
  EXPECT_EQ(first.read(), (Floats{-1, 0, 0, -2, 0, 0}));
  EXPECT_EQ(second.read(), (Floats{0, 0, -1, 0, 0, 0}));
  EXPECT_EQ(status.read(), (Ints{0, 0, 0, static_cast<int>(Status::kSkipped)}));
}

TYPED_TEST_P(DecodeStep, FiltersIntoRowsThatLieApart) {
  const Sampler sampler = this->two_slots({.top_k = 1, .presence_penalty = 5});
  const auto logits = this->array(Floats{3, 2, 1, 3, 2, 4});
  const auto first = this->array(Floats(3));
  const auto second = this->array(Floats(3));
  const auto addresses = this->addresses_of(first, second);
  sampler.process(TypeParam::context(),
                  {.logits = logits.view({2, 3}), .through = Through::kFilters},
                  RowPointers{view(addresses), DType::kFloat32, 3});
  EXPECT_EQ(first.read(), (Floats{kBanned, 2, kBanned}));
  EXPECT_EQ(second.read(), (Floats{3, kBanned, kBanned}));
}

TYPED_TEST_P(DecodeStep, RefusesNullAndMisalignedAddresses) {
  const Context context = TypeParam::context();
  const Sampler sampler = this->two_slots({});
  const auto row = this->array(Floats{1, 2, 3, 4});
  const std::uint64_t good = this->addresses_of(row).front();
  for (const std::uint64_t bad : {std::uint64_t{0}, good + 2}) {
    const std::vector addresses{bad, good};
    const auto out = this->array(Floats(6, 7));
    const auto status = this->array(Ints(2, -7));
    const auto process = [&](const View& table) {
      sampler.process(context, {.logits = RowPointers{table, DType::kFloat32, 3}}, out.view({2, 3}),
                      status.view({2}));
    };
    EXPECT_THROW(process(view(addresses)), Error);
    EXPECT_EQ(out.read(), Floats(6, 7));
    if (!context.device().is_cuda()) continue;
    const auto on_device = this->array(addresses);
    process(on_device.view({2}));
    EXPECT_EQ(out.read(), (Floats{7, 7, 7, 1, 2, 3}));
    EXPECT_EQ(status.read(), (Ints{kBadArgument, 0}));
  }
}

TYPED_TEST_P(DecodeStep, RefusesToMoveOrNarrowRowsInPlace) {
  const Context context = TypeParam::context();
  const Sampler sampler = this->two_slots({.temperature = 2});
  const auto row = this->array(Floats{1, 2, 3});
  const auto addresses = this->addresses_of(row);
  const RowPointers rows{view(addresses), DType::kFloat32, 3};
  const RowPointers narrow{view(addresses), DType::kFloat16, 3};
  const Ints first{0};
  EXPECT_THROW(sampler.process(context, {.logits = rows}, narrow), Error);
  EXPECT_THROW(
      sampler.process(context, {.logits = rows, .rows = {.logit_rows = view(first)}}, rows), Error);
  EXPECT_EQ(row.read(), (Floats{1, 2, 3}));
}

TYPED_TEST_P(DecodeStep, FillsSkippedRowsOnlyIfAsked) {
  const Sampler sampler = this->two_slots({});
  const auto logits = this->array(Floats{1, 2, 3});
  const Ints slots{-1};
  for (const bool fills : {false, true}) {
    const auto out = this->array(Floats(3, 7));
    sampler.process(TypeParam::context(),
                    {.logits = logits.view({1, 3}), .slots = view(slots), .fill_skipped = fills},
                    out.view({1, 3}));
    EXPECT_EQ(out.read(), Floats(3, fills ? kBanned : 7));
  }
}

TYPED_TEST_P(DecodeStep, ForksTheBestBeam) {
  const Context context = TypeParam::context();
  Sampler sampler = this->two_slots({.presence_penalty = 1000});
  const auto logits = this->array(Floats(6));
  const Ints slots{0, 1};
  const Floats scores{-5, -1};
  const auto parents = this->array(Ints(2));
  const auto tokens = this->array(Ints(2));
  const auto sums = this->array(Floats(2));
  const auto status = this->array(Ints{-7});
  sampler.beam_candidates(
      context, {logits.view({1, 2, 3}), view(slots.data(), {1, 2}), view(scores.data(), {1, 2})},
      {parents.view({1, 2}), tokens.view({1, 2}), sums.view({1, 2}), status.view({1})});
  EXPECT_EQ(status.read(), Ints{0});
  EXPECT_NEAR(sums.read().back(), -1 - std::numbers::ln2, 1e-5);

  sampler.copy(context, {.dst = view(slots), .src = parents.view({2})});
  sampler.append(context, view(slots), tokens.view({2}));
  const auto probs = this->array(Floats(6));
  sampler.probs(context, {.logits = logits.view({2, 3})}, probs.view({2, 3}));
  EXPECT_EQ(probs.read(), (Floats{0, 1, 0, 1, 0, 0}));
}

TYPED_TEST_P(DecodeStep, VerifiesDraftsWithLogprobs) {
  Sampler sampler = this->two_slots({.temperature = 0, .frequency_penalty = 1});
  const auto logits = this->array(Floats(12));
  const Ints drafts{1, 2, 1};
  const auto tokens = this->array(Ints(4));
  const auto logprobs = this->array(Floats(4));
  const auto counts = this->array(Ints(1));
  const auto status = this->array(Ints{-7});
  sampler.verify(TypeParam::context(), {logits.view({1, 4, 3}), view(drafts.data(), {1, 3})},
                 {.tokens = tokens.view({1, 4}),
                  .status = status.view({1}),
                  .logprobs = logprobs.view({1, 4}),
                  .counts = counts.view({1})});
  EXPECT_EQ(tokens.read(), (Ints{1, 2, 0, -1}));
  EXPECT_EQ(counts.read(), Ints{3});
  EXPECT_NEAR(logprobs.read()[2], -std::log(3), 1e-5);
  EXPECT_EQ(logprobs.read()[3], kBanned);
}

TYPED_TEST_P(DecodeStep, ScoresATarget) {
  const auto logits = this->array(Floats{0, std::numbers::ln2_v<float>, 0});
  const Ints targets{2};
  const auto logprob = this->array(Floats(1));
  const auto entropy = this->array(Floats(1));
  const auto rank = this->array(Ints(1));
  const auto status = this->array(Ints{-7});
  logprobs(TypeParam::context(), {.logits = logits.view({1, 3}), .targets = view(targets)},
           {logprob.view({1}), rank.view({1}), entropy.view({1}), status.view({1})});
  EXPECT_NEAR(logprob.read().front(), -std::log(4), 1e-5);
  EXPECT_NEAR(entropy.read().front(), 1.5 * std::numbers::ln2, 1e-5);
  EXPECT_EQ(rank.read(), Ints{3});
}

REGISTER_TYPED_TEST_SUITE_P(DecodeStep, ProcessesRowsThatLieApart,
                            ProcessesSeveralPositionsAtEachAddressInPlace,
                            FiltersIntoRowsThatLieApart, RefusesNullAndMisalignedAddresses,
                            RefusesToMoveOrNarrowRowsInPlace, FillsSkippedRowsOnlyIfAsked,
                            ForksTheBestBeam, VerifiesDraftsWithLogprobs, ScoresATarget);

}  // namespace logitkit
