#pragma once

#include "ir/Builder.h"

namespace unweave::rewrite {

/// Emits a launch of i64 `blocks`, and returns a builder for its kernel.
ir::Builder openLaunch(const ir::Builder& host, std::string name, ir::Value* blocks, int threads);

/// Emits a launch that runs `body` for each i64 index from 0 up to `count`.
void emitElementwise(const ir::Builder& host, const std::string& name, ir::Value* count,
                     const std::function<void(const ir::Builder&, ir::Value*)>& body);

}  // namespace unweave::rewrite
