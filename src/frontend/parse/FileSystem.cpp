#include "frontend/parse/FileSystem.h"

#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace unweave::frontend {
namespace {

namespace fs = llvm::sys::fs;
namespace vfs = llvm::vfs;
using llvm::ErrorOr;
using llvm::Twine;

vfs::Status statusOf(const Twine& path, const Files::Item& item) {
  auto type = item.kind == Files::Kind::Folder ? fs::file_type::directory_file : fs::file_type::regular_file;
  return {path, {item.identity.first, item.identity.second}, {}, 0, 0, item.contents.size(), type, fs::all_read};
}

class OpenFile : public vfs::File {
 public:
  OpenFile(const Twine& path, const Files::Item& item) : status_(statusOf(path, item)), item_(item) {}

  ErrorOr<vfs::Status> status() override { return status_; }
  ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> getBuffer(const Twine& name, int64_t, bool, bool) override {
    return llvm::MemoryBuffer::getMemBuffer(item_.contents, name.str());
  }
  std::error_code close() override { return {}; }

 private:
  vfs::Status status_;
  const Files::Item& item_;
};

class Snapshot : public vfs::ProxyFileSystem {
 public:
  explicit Snapshot(std::shared_ptr<Files> files)
      : ProxyFileSystem(vfs::getRealFileSystem()), files_(std::move(files)) {}

  ErrorOr<vfs::Status> status(const Twine& path) override {
    const Files::Item& item = files_->at(path.str());
    if (item.kind == Files::Kind::Missing) return std::errc::no_such_file_or_directory;
    return item.kind == Files::Kind::Other ? ProxyFileSystem::status(path) : statusOf(path, item);
  }

  bool exists(const Twine& path) override { return static_cast<bool>(status(path)); }

  ErrorOr<std::unique_ptr<vfs::File>> openFileForRead(const Twine& path) override {
    const Files::Item& item = files_->at(path.str());
    switch (item.kind) {
      case Files::Kind::Missing: return std::errc::no_such_file_or_directory;
      case Files::Kind::Folder: return std::errc::is_a_directory;
      case Files::Kind::File: return std::make_unique<OpenFile>(path, item);
      default: return ProxyFileSystem::openFileForRead(path);
    }
  }

 private:
  std::shared_ptr<Files> files_;
};

}  // namespace

llvm::IntrusiveRefCntPtr<vfs::FileSystem> fileSystemOf(std::shared_ptr<Files> files) {
  return llvm::makeIntrusiveRefCnt<Snapshot>(std::move(files));
}

}  // namespace unweave::frontend
