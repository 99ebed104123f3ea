#pragma once

#include <llvm/ADT/IntrusiveRefCntPtr.h>

#include "frontend/parse/Files.h"

namespace llvm::vfs {
class FileSystem;
}

namespace unweave::frontend {

/// Shows Clang a snapshot in place of the machine's files.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> fileSystemOf(std::shared_ptr<Files> files);

}  // namespace unweave::frontend
