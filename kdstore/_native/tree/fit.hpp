// Tight boxes and least rows, from the leaves up.
#pragma once

#include "tree/tree.hpp"

namespace kd {

// Writes those of nodes in a tier, from their points or their children.
void fit_boxes(const Arrays& tree, int tier, u64 first_node, u64 end_node, Job& job);

}  // namespace kd
