// The `text` with which transform/gather marks the additions of a stencil, in words that `explain` repeats.
#pragma once

#include <string_view>

namespace unweave::analysis {

/// The sum of what a thread's neighbours would have added.
inline constexpr std::string_view kGathered = "gathered from neighbours, then plain add";
/// An addition that only the few threads at the border make.
inline constexpr std::string_view kAtBorder = "atomic at the border";

}  // namespace unweave::analysis
