// How large a model is once its functions are expanded. All that follows reading may count on these limits.
#pragma once

#include "onnx/document.h"

namespace lw::onnx {

// Whether a tensor can have these sizes, even if another makes it empty. A free size is negative.
bool can_be_counted(Shape shape);

// These throw InvalidModel.
void check_node_count(size_t nodes);

// The number of nodes and the depth of nesting, found without expanding anything.
void check_extent(const Document& document);

}  // namespace lw::onnx
